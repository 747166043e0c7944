add_library(test_support STATIC attention_case.cpp decay_case.cpp device.cpp random_scenario.cpp random_step.cpp
  scenario.cpp staged_call.cpp step_case.cpp stored_heads.cpp)
target_link_libraries(test_support PUBLIC ropekit_internal_headers GTest::gtest)
