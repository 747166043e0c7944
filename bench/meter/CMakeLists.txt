# A driver is linked to runtime.cpp and never to NVIDIA's runtime, so it takes the library as a plain file.
add_library(meter_objects OBJECT calls.cpp driver.cpp keys.cpp runtime.cpp tensors.cpp)
target_include_directories(meter_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(meter_objects PUBLIC ropekit_internal_headers)
target_compile_options(meter_objects PRIVATE -O1)
set_target_properties(meter_objects PROPERTIES UNITY_BUILD ON)

function(add_meter_driver name)
  add_executable(${name} ${ARGN})
  add_dependencies(${name} ropekit_static)
  target_link_libraries(${name} PRIVATE meter_objects $<TARGET_FILE:ropekit_static> Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY None)
endfunction()

add_meter_driver(meter_driver no_peers.cpp)
