add_executable(api_tests
  cancel_test.cpp diffusion_refusal_test.cpp formats_refusal_test.cpp pages_refusal_test.cpp guess_refusal_test.cpp host_test.cpp
  length_test.cpp overlap_test.cpp refusal_test.cpp struct_size_test.cpp walk_test.cpp)
target_link_libraries(api_tests PRIVATE test_support ropekit_static GTest::gtest_main)
target_compile_options(api_tests PRIVATE -O0)
gtest_discover_tests(api_tests DISCOVERY_MODE PRE_TEST)

if(NOT ROPEKIT_SANITIZE) # The sanitizers have an operator new of their own.
  add_executable(allocation_test allocation_test.cpp)
  target_link_libraries(allocation_test PRIVATE ropekit_static GTest::gtest_main)
  gtest_discover_tests(allocation_test DISCOVERY_MODE PRE_TEST)
endif()
