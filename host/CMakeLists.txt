add_subdirectory(model)

add_library(ropekit_api OBJECT
  api/attention.cpp api/backward.cpp api/config.cpp api/decay.cpp api/library.cpp api/mrope.cpp
  api/page_formats.cpp api/permute.cpp api/rope.cpp api/rotate.cpp api/shift.cpp api/table.cpp api/theta_search.cpp
  api/check/activation.cpp api/check/backend.cpp api/check/cache.cpp api/check/index.cpp api/check/overlap.cpp
  api/check/norm.cpp api/check/output.cpp api/check/score.cpp api/check/slots.cpp api/check/table.cpp
  api/check/pages.cpp api/check/tensor.cpp)
target_link_libraries(ropekit_api PRIVATE ropekit_internal_headers ropekit_json)
ropekit_compile_by_folder(ropekit_api)

add_library(ropekit_reference OBJECT
  reference/backward.cpp reference/codes.cpp reference/decay.cpp reference/number.cpp reference/rotation.cpp
  reference/steps.cpp)
target_link_libraries(ropekit_reference PRIVATE ropekit_internal_headers)

add_library(ropekit_simd OBJECT
  simd/target.cpp simd/threads.cpp
  simd/decay/decay.cpp simd/decay/fixed_scores.cpp simd/decay/key_chunks.cpp simd/decay/moments.cpp
  simd/decay/attention.cpp simd/decay/attention_loops.cpp simd/decay/real_scores.cpp
  simd/rotate/backward.cpp simd/rotate/element_loops.cpp simd/rotate/encoder.cpp simd/rotate/fused.cpp
  simd/rotate/gradient_loops.cpp simd/rotate/norm_loops.cpp simd/rotate/operand_norm.cpp simd/rotate/permute.cpp
  simd/rotate/portable_loops.cpp
  simd/rotate/rotation.cpp simd/rotate/rotation_loops.cpp simd/rotate/rotator.cpp)
target_link_libraries(ropekit_simd PRIVATE ropekit_internal_headers)
target_include_directories(ropekit_simd SYSTEM PRIVATE ${ROPEKIT_HIGHWAY_INCLUDE_DIR})

# -O3 would copy each of these loops several times over, for no gain.
set_property(SOURCE simd/rotate/norm_loops.cpp simd/rotate/gradient_loops.cpp PROPERTY COMPILE_OPTIONS
  $<$<CONFIG:Release>:-O2>)

# GCC vectorises a choice between two floats only if it may work out both.
set_property(SOURCE simd/rotate/portable_loops.cpp PROPERTY COMPILE_OPTIONS -fno-trapping-math)

# These checks of every vector temporary and pointer make the inner loops ten times as slow to compile. ASan still
# checks each of their accesses.
if(ROPEKIT_SANITIZE MATCHES address)
  get_target_property(loops ropekit_simd SOURCES)
  list(FILTER loops INCLUDE REGEX "_(loops|scores)\\.cpp$")
  set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS
    "-fno-sanitize-address-use-after-scope;-fno-sanitize=null,alignment,pointer-overflow,object-size")
endif()
