# The demo shares this, so it needs no benchmark library. Each program chooses its own form of ropekit: those that
# scripts/gpu-check packs take the shared one, so that the kit holds the kernels once.
add_library(bench_support STATIC decay/workload.cpp support/passes.cpp rotate/workload.cpp)
target_link_libraries(bench_support PUBLIC ropekit_internal_headers)
if(ROPEKIT_WITH_CUDA)
  target_sources(bench_support PRIVATE support/gpu_timing.cu)
  target_link_libraries(bench_support PUBLIC CUDA::cudart_static)
  target_compile_definitions(bench_support PUBLIC ROPEKIT_WITH_CUDA)
endif()

if(ROPEKIT_WITH_CUDA AND (ROPEKIT_BENCHMARKS OR ROPEKIT_TESTS))
  add_subdirectory(meter)
endif()
if(NOT ROPEKIT_BENCHMARKS)
  return()
endif()

add_executable(cpu_bench rotate/cpu_bench.cpp rotate/cpu_fused_bench.cpp rotate/cpu_image_bench.cpp
                         support/core_ceilings.cpp decay/cpu_bench.cpp)
target_include_directories(cpu_bench SYSTEM PRIVATE ${ROPEKIT_HIGHWAY_INCLUDE_DIR})
target_link_libraries(cpu_bench PRIVATE bench_support ropekit_static benchmark::benchmark_main)

add_executable(shift_drift rotate/shift_drift.cpp)
target_link_libraries(shift_drift PRIVATE bench_support ropekit_static)

add_executable(config_bench config_bench.cpp)
target_link_libraries(config_bench PRIVATE ropekit_static benchmark::benchmark_main)

if(ROPEKIT_WITH_CUDA)
  add_executable(gpu_bench decay/gpu_attention_bench.cpp decay/gpu_bench.cu
                           rotate/gpu_diffusion_bench.cpp rotate/gpu_bench.cpp
                           rotate/gpu_separate.cu support/gpu_main.cpp)
  target_link_libraries(gpu_bench PRIVATE bench_support ropekit ropekit_thrust benchmark::benchmark)
  ropekit_add_internals(gpu_bench ropekit_kernels "launch|driver")

  # The shared library with one more export, for the sweep. It has the same name, so it serves every program.
  ropekit_add_library(ropekit_tunable SHARED ropekit_kernels tunable/export.cpp)
  target_link_libraries(ropekit_tunable PRIVATE ropekit_internal_headers CUDA::cudart_static)
  target_link_options(ropekit_tunable PRIVATE LINKER:--version-script=${exports})
  set_target_properties(ropekit_tunable PROPERTIES OUTPUT_NAME ropekit SOVERSION ${soversion})
  add_executable(gpu_sweep rotate/gpu_sweep.cpp tunable/import.cpp)
  target_link_libraries(gpu_sweep PRIVATE bench_support ropekit_tunable)

  if(EXISTS "${ROPEKIT_PEER_SOURCES}")
    add_subdirectory(peers EXCLUDE_FROM_ALL)
  endif()
endif()
