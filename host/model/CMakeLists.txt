# Everything that makes a Rope, with its C entry points.
add_library(ropekit_model OBJECT
  config.cpp families.cpp json.cpp layers.cpp mrope.cpp parameters.cpp rope.cpp scaling.cpp
  scaling_check.cpp serialization.cpp text_model.cpp
  ../api/config.cpp ../api/mrope.cpp ../api/rope.cpp)
target_link_libraries(ropekit_model PRIVATE ropekit_internal_headers nlohmann_json::nlohmann_json)
