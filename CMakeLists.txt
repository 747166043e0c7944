cmake_minimum_required(VERSION 3.25)

file(STRINGS include/ropekit/c/types.h version_line REGEX "define ROPEKIT_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(ropekit VERSION ${version} DESCRIPTION "Exact rotary position embedding on CUDA and the CPU"
        LANGUAGES C CXX)

option(ROPEKIT_TESTS "Build the tests" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/options.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(host)

if(ROPEKIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
