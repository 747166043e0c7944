include(GoogleTest)

# A folder of tests compiles as one file, since the headers take longer than the tests.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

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
add_subdirectory(api)
add_subdirectory(clients)
add_subdirectory(unit)
if(ROPEKIT_WITH_CUDA)
  add_subdirectory(gpu)
endif()
if(NOT ROPEKIT_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(package)
endif()
