# Compiler settings that every target of this project shares, and that none passes on to its users.
option(ROPEKIT_WERROR "Treat warnings as errors" OFF)
set(ROPEKIT_SANITIZE "" CACHE STRING "Sanitizers for host code, as for -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Every back end must give the same bits, so the compiler may not fuse or reorder arithmetic, whatever a parent
# project's flags say.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fno-fast-math;-ffp-contract=off;-fno-math-errno>"
                    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow>")
# A new dtype or operation must fail to compile until every switch handles it.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror=switch>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Werror=switch>")
if(ROPEKIT_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()
if(ROPEKIT_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${ROPEKIT_SANITIZE};-fno-sanitize-recover=all>")
  # Instrumented code makes GCC see uninitialised reads that are not there.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${ROPEKIT_SANITIZE})
endif()

# Compiles each folder of a target's sources as one file, for code whose headers take longer than its own lines.
# scripts/lint reads folders in the same way.
function(ropekit_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${target}/${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

add_library(ropekit_internal_headers INTERFACE)
target_include_directories(ropekit_internal_headers INTERFACE ${PROJECT_SOURCE_DIR}/include
                                                              ${PROJECT_SOURCE_DIR})
