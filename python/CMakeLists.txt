find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The project's warnings are for its own code, and nanobind's sources are compiled in this directory too.
get_directory_property(project_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")

nanobind_add_module(ropekit_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ropekit
  binding/array.cpp binding/call.cpp binding/decay.cpp binding/direct.cpp binding/module.cpp
  binding/numpy.cpp binding/operation.cpp binding/rope.cpp binding/rotate.cpp binding/signals.cpp
  binding/stream_order.cpp binding/threads.cpp)
set_target_properties(ropekit_python PROPERTIES OUTPUT_NAME _core)
target_compile_options(ropekit_python PRIVATE ${project_options})
target_include_directories(ropekit_python SYSTEM PRIVATE ${PROJECT_SOURCE_DIR}/third_party)
target_link_libraries(ropekit_python PRIVATE ropekit_static ropekit_internal_headers ${CMAKE_DL_LIBS})
if(ROPEKIT_WITH_CUDA)
  target_compile_definitions(ropekit_python PRIVATE ROPEKIT_WITH_CUDA)
  target_include_directories(ropekit_python SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
# This keeps the C API and the static CUDA runtime private, so that neither binds to another copy in the process.
target_link_options(ropekit_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

install(TARGETS ropekit_python LIBRARY DESTINATION ropekit)

# bench/native.py builds this on demand. It is never installed.
add_library(ropekit_native_call MODULE EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/bench/python/native_call.cpp ${PROJECT_SOURCE_DIR}/bench/support/passes.cpp)
target_compile_options(ropekit_native_call PRIVATE ${project_options})
target_link_libraries(ropekit_native_call PRIVATE ropekit_static ropekit_internal_headers)
