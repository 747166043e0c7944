add_subdirectory(model)

add_library(ropekit_api OBJECT
  api/activation_check.cpp api/backend.cpp api/cache_check.cpp api/index_check.cpp api/library.cpp
  api/overlap.cpp api/permute.cpp api/rotate.cpp api/table.cpp api/tensor_check.cpp
  api/decay.cpp api/score_check.cpp api/theta_search.cpp)
target_link_libraries(ropekit_api PRIVATE ropekit_internal_headers)

add_library(ropekit_reference OBJECT
  reference/decay.cpp reference/number.cpp reference/rotation.cpp)
target_link_libraries(ropekit_reference PRIVATE ropekit_internal_headers)

add_library(ropekit_simd OBJECT
  simd/element_loops.cpp simd/fused.cpp simd/norm_loops.cpp simd/permute.cpp simd/rotation.cpp
  simd/rotation_loops.cpp simd/rotator.cpp simd/target.cpp simd/threads.cpp
  simd/decay.cpp simd/fixed_scores.cpp simd/key_chunks.cpp simd/moments.cpp simd/real_scores.cpp)
target_link_libraries(ropekit_simd PRIVATE ropekit_internal_headers)
target_include_directories(ropekit_simd SYSTEM PRIVATE ${ROPEKIT_HIGHWAY_INCLUDE_DIR})
