set(CMAKE_UNITY_BUILD OFF)
find_package(Boost 1.70 REQUIRED COMPONENTS context)

# Whatever links this sees the emulator's cuda_runtime.h, and NVIDIA's other headers.
add_library(emulator STATIC runtime.cpp scheduler.cpp)
target_include_directories(emulator BEFORE PUBLIC include)
target_include_directories(emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(emulator PRIVATE Boost::context PUBLIC ropekit_internal_headers)
set_source_files_properties(scheduler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# Emulated code is always sanitized, whatever the rest of the build is, so one build of it serves every test. A GPU
# faults on a misaligned access, so each build checks for that.
if(ROPEKIT_SANITIZE MATCHES thread)
  target_compile_definitions(emulator PUBLIC ROPEKIT_EMULATOR_TSAN)
  set(sanitizers -fsanitize=alignment -fsanitize-undefined-trap-on-error)
else()
  target_compile_definitions(emulator PUBLIC ROPEKIT_EMULATOR_ASAN)
  target_link_options(emulator PUBLIC -fsanitize=address,undefined)
  # The checks that are left out are slow to compile, and ASan still checks every access.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope
                 -fno-sanitize=null,pointer-overflow,object-size,vptr)
endif()
target_compile_options(emulator PRIVATE ${sanitizers})

# Adds .cu files to a target as C++.
function(ropekit_emulate target)
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE emulator)
  # Registers that a GPU thread leaves unset on an untaken branch look uninitialised to GCC.
  target_compile_options(${target} PRIVATE -O1 -g1 -fno-strict-aliasing ${sanitizers}
                                           $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endfunction()

add_library(emulated_kernels OBJECT)
ropekit_emulate(emulated_kernels ${ROPEKIT_KERNEL_SOURCES})
ropekit_add_library(ropekit_emulated STATIC emulated_kernels)
target_link_libraries(ropekit_emulated PRIVATE $<LINK_ONLY:emulator>)

add_executable(emulator_tests)
ropekit_emulate(emulator_tests host_work_test.cu planted_faults_test.cu ../gpu/caller_test.cu)
target_link_libraries(emulator_tests PRIVATE ropekit_emulated GTest::gtest_main)
gtest_discover_tests(emulator_tests DISCOVERY_MODE PRE_TEST TEST_SUFFIX /emulated PROPERTIES LABELS emulated)
