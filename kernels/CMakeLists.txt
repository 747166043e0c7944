# The emulator compiles these same files, so they are listed once.
set(kernel_sources fused.cu launch.cu permute.cu plain.cu table.cu rotation_plan.cpp
                   buckets.cu first_negative.cu scores.cu decay_plan.cpp)
list(TRANSFORM kernel_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(ROPEKIT_KERNEL_SOURCES ${kernel_sources} PARENT_SCOPE)

if(ROPEKIT_WITH_CUDA)
  add_library(ropekit_kernels OBJECT ${kernel_sources})
else()
  add_library(ropekit_kernels OBJECT absent.cpp decay_plan.cpp)
endif()
target_link_libraries(ropekit_kernels PRIVATE ropekit_internal_headers)
