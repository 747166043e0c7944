include(GoogleTest)

add_subdirectory(decay)
add_subdirectory(model)

option(ROPEKIT_FUZZ "Build the fuzzers, which need clang" OFF)
if(ROPEKIT_FUZZ)
  add_subdirectory(fuzz)
endif()

if(ROPEKIT_WITH_CUDA OR ROPEKIT_CUDA STREQUAL "EMULATED")
  add_subdirectory(emulator)
endif()

add_subdirectory(support)
add_subdirectory(parity)
