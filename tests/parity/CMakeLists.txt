# One suite, compiled once, and linked to each kind of device.
add_library(parity_suite OBJECT
  every_kernel_test.cpp rotate/backward_test.cpp rotate/diffusion_test.cpp rotate/formats_test.cpp rotate/model_shapes_test.cpp
  decay/attention_test.cpp decay/buckets_test.cpp decay/first_negative_test.cpp decay/scores_test.cpp
  rotate/bad_index_test.cpp rotate/far_offset_test.cpp rotate/fused_test.cpp rotate/permute_test.cpp
  rotate/property_test.cpp rotate/rotate_test.cpp rotate/same_bits_test.cpp rotate/shift_test.cpp
  rotate/step_test.cpp rotate/table_test.cpp)
target_link_libraries(parity_suite PUBLIC test_support)
# Optimising the tests' own bodies takes longer than it saves.
target_compile_options(parity_suite PRIVATE -O0)

function(add_parity name devices)
  add_executable(${name}_parity ../support/${devices}_devices.cpp)
  target_compile_definitions(${name}_parity PRIVATE ROPEKIT_CUDA_DEVICE_NAME="${name}")
  target_link_libraries(${name}_parity PRIVATE parity_suite test_support ${ARGN} GTest::gtest_main)
  gtest_discover_tests(${name}_parity DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES LABELS ${name})
endfunction()

add_parity(host host ropekit_static)
if(TARGET emulator)
  add_parity(emulated cuda ropekit_emulated emulator)
  # A launch plan depends on the size of the GPU, and this is an H100's.
  add_test(NAME EveryKernel.IsReachedOn132Multiprocessors COMMAND emulated_parity --gtest_filter=EveryKernel.*)
  set_tests_properties(EveryKernel.IsReachedOn132Multiprocessors PROPERTIES
                       ENVIRONMENT ROPEKIT_EMULATED_MULTIPROCESSORS=132 LABELS emulated)
endif()
if(ROPEKIT_WITH_CUDA)
  add_parity(gpu cuda ropekit CUDA::cudart_static)
  ropekit_add_internals(gpu_parity ropekit_reference number)
endif()
