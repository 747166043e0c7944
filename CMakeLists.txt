cmake_minimum_required(VERSION 3.25)

file(STRINGS include/ropekit/c/types.h version_line REGEX "define ROPEKIT_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(ropekit VERSION ${version} DESCRIPTION "Exact rotary position embedding on CUDA and the CPU"
        LANGUAGES C CXX)

set(ROPEKIT_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if there is a toolkit")
option(ROPEKIT_TESTS "Build the tests" OFF)
option(ROPEKIT_BENCHMARKS "Build the benchmarks" OFF)
option(ROPEKIT_EXAMPLES "Build the demo and the examples" OFF)
option(ROPEKIT_PYTHON "Build the Python extension, and install it in place of the C library" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/options.cmake)
include(cmake/cuda.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(host)
add_subdirectory(kernels)
include(cmake/library.cmake)

if(ROPEKIT_PYTHON)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
endif()

if(ROPEKIT_TESTS)
  enable_testing()
endif()
if(ROPEKIT_BENCHMARKS OR ROPEKIT_EXAMPLES)
  add_subdirectory(bench)
endif()
if(ROPEKIT_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ROPEKIT_TESTS)
  add_subdirectory(tests)
endif()
