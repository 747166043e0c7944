# Links the host code with one set of kernels: the real ones, the emulated ones, or none.
function(ropekit_add_library name type kernels)
  add_library(${name} ${type} ${ARGN})
  foreach(part ropekit_api ropekit_model ropekit_reference ropekit_simd ${kernels})
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${name} INTERFACE cxx_std_17)
  # An installed package names the flag itself, so that its users need not find Threads.
  target_link_libraries(${name} PRIVATE $<BUILD_INTERFACE:Threads::Threads> $<INSTALL_INTERFACE:-pthread>)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

# Gives a program that links the shared library its own copy of some files whose symbols the library hides.
function(ropekit_add_internals program part files_regex)
  target_sources(${program} PRIVATE "$<FILTER:$<TARGET_OBJECTS:${part}>,INCLUDE,/(${files_regex})\\.cpp>")
endfunction()

# scripts/test builds the Python extension around the static library that it has just tested.
if(ROPEKIT_PREBUILT_LIBRARY MATCHES "\\.a$")
  add_library(ropekit_static INTERFACE)
  target_link_libraries(ropekit_static INTERFACE ${ROPEKIT_PREBUILT_LIBRARY} Threads::Threads
                                                 $<$<BOOL:${ROPEKIT_WITH_CUDA}>:CUDA::cudart_static>)
  return()
endif()

# scripts/gpu-check builds the Python extension around the library that it brought, and compiles no kernel. That
# library hides the Launcher, with which the binding selects a device, so the extension gets its own.
if(ROPEKIT_PREBUILT_LIBRARY)
  add_library(ropekit_static STATIC kernels/driver.cpp kernels/launch.cpp)
  target_link_libraries(ropekit_static PRIVATE ropekit_internal_headers ${ROPEKIT_PREBUILT_LIBRARY} CUDA::cudart_static)
  return()
endif()

ropekit_add_library(ropekit SHARED ropekit_kernels)
add_library(ropekit::ropekit ALIAS ropekit)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(ropekit PRIVATE LINKER:--version-script=${exports})
# A struct may change in any minor release, so the loader must not give a program another one's library.
string(REGEX MATCH "^[0-9]+\\.[0-9]+" soversion ${PROJECT_VERSION})
set_target_properties(ropekit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${soversion} LINK_DEPENDS ${exports})

ropekit_add_library(ropekit_static STATIC ropekit_kernels EXCLUDE_FROM_ALL)
add_library(ropekit::static ALIAS ropekit_static)

if(ROPEKIT_WITH_CUDA)
  target_link_libraries(ropekit PRIVATE CUDA::cudart_static)
  target_link_libraries(ropekit_static PRIVATE CUDA::cudart_static)
endif()
