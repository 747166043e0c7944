add_executable(model_tests
  axial_test.cpp config_file_test.cpp config_test.cpp family_test.cpp indexer_test.cpp layers_test.cpp mrope_test.cpp
  overrides_test.cpp params_test.cpp remote_code_test.cpp rope_test.cpp scaling_test.cpp serialization_test.cpp
  tower_test.cpp unread_keys_test.cpp)
target_link_libraries(model_tests PRIVATE ropekit_internal_headers ropekit_static GTest::gtest_main)
target_compile_options(model_tests PRIVATE -O0)
gtest_discover_tests(model_tests DISCOVERY_MODE PRE_TEST)
