# Each dependency comes from the system if it is there, and otherwise from a pinned release.
include(FetchContent)

find_package(Threads REQUIRED)

FetchContent_Declare(nlohmann_json SYSTEM
  GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.11.3 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 3.11)
FetchContent_MakeAvailable(nlohmann_json)

# Only Highway's headers are used, so the library has no run-time dependency on it.
find_path(ROPEKIT_HIGHWAY_INCLUDE_DIR hwy/highway.h)
if(NOT ROPEKIT_HIGHWAY_INCLUDE_DIR)
  FetchContent_Declare(ropekit_highway
    GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.0.3 GIT_SHALLOW ON
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(ropekit_highway)
  set(ROPEKIT_HIGHWAY_INCLUDE_DIR ${ropekit_highway_SOURCE_DIR})
endif()

if(ROPEKIT_TESTS)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest SYSTEM
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.14.0 GIT_SHALLOW ON
    FIND_PACKAGE_ARGS NAMES GTest)
  FetchContent_MakeAvailable(googletest)
endif()

if(ROPEKIT_BENCHMARKS)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  FetchContent_Declare(benchmark SYSTEM
    GIT_REPOSITORY https://github.com/google/benchmark.git GIT_TAG v1.8.3 GIT_SHALLOW ON
    FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(benchmark)
endif()
