# A user's project: with ROPEKIT_SOURCE it adds that tree, and otherwise finds an installed ropekit.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

if(ROPEKIT_SOURCE)
  add_subdirectory(${ROPEKIT_SOURCE} ropekit)
else()
  find_package(ropekit 0.1 REQUIRED)
endif()

add_executable(in_c in_c.c)
add_executable(in_cpp in_cpp.cpp)
set_target_properties(in_c in_cpp PROPERTIES C_STANDARD 99 CXX_STANDARD 17 C_EXTENSIONS OFF CXX_EXTENSIONS OFF)
foreach(program in_c in_cpp)
  target_link_libraries(${program} PRIVATE ropekit::ropekit)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Wpedantic -Werror)
endforeach()
