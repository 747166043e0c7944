add_library(test_support STATIC device.cpp random_scenario.cpp scenario.cpp staged_call.cpp)
target_link_libraries(test_support PUBLIC ropekit_internal_headers GTest::gtest)
