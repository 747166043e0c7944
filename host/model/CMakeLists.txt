# Everything that makes a Rope, with its C entry points.
add_library(ropekit_model OBJECT rope.cpp ../api/rope.cpp)
target_link_libraries(ropekit_model PRIVATE ropekit_internal_headers nlohmann_json::nlohmann_json)
