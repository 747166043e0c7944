#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <string_view>

#include "bench/support/gpu_timing.hpp"

int main(int argc, char** argv) try {
  const bool only_lists = std::count(argv, argv + argc, std::string_view("--benchmark_list_tests")) != 0;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  if (!only_lists) {
    ropekit::warm_up(ropekit::Cuda{});  // If no GPU can be used, this says why.
    benchmark::AddCustomContext("gpu", ropekit::bench::gpu_name());
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "the measurement stopped: %s\n", error.what());
  return 1;
}
