add_executable(decay_tests key_chunks_test.cpp refusal_test.cpp spectrum_test.cpp plan_test.cpp)
target_link_libraries(decay_tests PRIVATE ropekit_internal_headers ropekit_static GTest::gtest_main)
target_compile_options(decay_tests PRIVATE -O0)
gtest_discover_tests(decay_tests DISCOVERY_MODE PRE_TEST)
