# The emulator compiles these same files, so they are listed once.
set(kernel_sources launch.cpp
  rotate/token/bf16.cu rotate/token/f16.cu rotate/token/f32.cu rotate/token/codes.cu
  rotate/token/operands.cpp rotate/token/params.cpp rotate/token/plan.cpp
  rotate/forward.cpp rotate/permute.cu rotate/table.cu rotate/scalar/forward.cu
  rotate/backward/plan.cpp rotate/backward/scalar.cu rotate/backward/sums.cu rotate/backward/vectors.cu
  decay/attention.cu decay/buckets.cu decay/first_negative.cu decay/plan.cpp decay/scores.cu)
list(TRANSFORM kernel_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(ROPEKIT_KERNEL_SOURCES ${kernel_sources} PARENT_SCOPE)

if(ROPEKIT_WITH_CUDA)
  add_library(ropekit_kernels OBJECT ${kernel_sources} driver.cpp) # The emulator has a driver of its own.
  target_include_directories(ropekit_kernels SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  add_library(ropekit_kernels OBJECT absent.cpp decay/plan.cpp rotate/backward/plan.cpp)
endif()
target_link_libraries(ropekit_kernels PRIVATE ropekit_internal_headers)
