# The shared library has a CUDA runtime of its own, which must work beside a program's.
add_executable(gpu_tests caller_test.cu stream_test.cpp)
target_link_libraries(gpu_tests PRIVATE ropekit_internal_headers ropekit CUDA::cudart_static GTest::gtest_main)
target_compile_options(gpu_tests PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--use_fast_math>)
gtest_discover_tests(gpu_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS gpu)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME CompiledKernels.StayLeanWithWideAccessesAndNoStack
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_compiled.py $<TARGET_FILE:ropekit>
                 ${CUDAToolkit_VERSION})

# The meter interprets the library's sm_90 code, so without a GPU these are the only tests that execute it.
if(TARGET meter_driver AND CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)90(-real)?(;|$)")
  set(meter Python3::Interpreter -B -m bench.meter --build ${PROJECT_BINARY_DIR} --all-blocks)
  add_test(NAME Meter.InlinePtxGivesTheHostsBytes COMMAND ${meter} ptx WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_test(NAME Meter.DecodeGivesTheHostsBytesWithinItsBudgets COMMAND ${meter} decode
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()
