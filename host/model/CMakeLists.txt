# Everything that makes a Rope: frequencies, scaling schemes and config files.
add_library(ropekit_model OBJECT
  axial.cpp mrope.cpp rope.cpp scaling.cpp scaling_check.cpp serialization.cpp
  config/axial_config.cpp config/config.cpp config/families.cpp config/indexer.cpp config/json.cpp
  config/json_text.cpp config/key_names.cpp config/layers.cpp config/model_part.cpp config/overrides.cpp
  config/own_keys.cpp config/parameters.cpp config/rotating_layers.cpp config/unread_keys.cpp
  config/families/diffusers.cpp config/families/refused.cpp config/families/remote_code.cpp
  config/families/transformers.cpp config/families/vision.cpp config/families/wrappers.cpp)
target_link_libraries(ropekit_model PRIVATE ropekit_internal_headers ropekit_json)
ropekit_compile_by_folder(ropekit_model)
