// Times each launch constant at several values on a spread of calls, and compares them. The best belong in
// the Tuning of kernels/rotate/call.hpp.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "bench/support/gpu_timing.hpp"
#include "host/model/rope.hpp"
#include "kernels/rotate/rotation.hpp"

namespace ropekit::bench {
namespace {

using detail::gpu::Tuning;

// One constant, and the calls that it bears on. The others keep their defaults while it varies.
struct Knob {
  const char* name;
  int Tuning::*field;
  std::vector<int> values;
  std::vector<int64_t> tokens;
  std::vector<bool> fused{false, true};
  std::vector<Shape> shapes{{.head_dim = 64},  {.head_dim = 72},
                            {.head_dim = 80},  {},
                            {.head_dim = 256}, {.q_heads = 8, .k_heads = 1}};
};

std::vector<Knob> knobs() {
  return {
      {"team_heads", &Tuning::team_heads, {1, 2, 3, 4}, {2048, 8192}},
      {"decode_tokens", &Tuning::decode_tokens, {0, 256, 512, 1024, 2048}, {128, 256, 512, 1024, 2048}},
      {"decode_warps_per_multiprocessor",
       &Tuning::decode_warps_per_multiprocessor,
       {0, 32, 64, 128},
       {512, 1024}},
      {"decode_block_warps", &Tuning::decode_block_warps, {2, 4, 6, 12}, {16, 64, 256}},
      {"light_block_warps", &Tuning::light_block_warps, {4, 5, 10}, {2048, 8192}, {false}},
      {"heavy_block_warps", &Tuning::heavy_block_warps, {4, 5, 6, 12}, {2048, 8192}, {true}},
  };
}

// The public API has no tuning, so this goes straight to the back end.
detail::RotateProblem problem_of(const Shape& shape, const Workload& work, bool fused) {
  const auto heads = [](const Tensor& t) {
    const int64_t size = size_of(static_cast<DType>(t.dtype));
    const int64_t* strides = t.strides + t.rank - 3;
    return detail::Heads{static_cast<char*>(t.data), t.rank == 4 ? t.strides[0] * size : 0, strides[0] * size,
                         strides[1] * size};
  };
  const auto list = [](const Tensor& t) {
    return detail::Indices{static_cast<char*>(t.data), 0, 0, 8, true};
  };
  detail::RotateProblem problem{};
  problem.dtype = shape.dtype;
  problem.batch = 1;
  problem.seq = shape.tokens;
  const auto output = [&](const Tensor& t) { return detail::Output{heads(t), shape.dtype, nullptr, 0}; };
  problem.q = {heads(work.q), shape.q_heads, shape.head_dim, {}, output(work.q), {}};
  problem.k = {heads(work.k), shape.k_heads, shape.head_dim, {}, output(work.k), {}};
  problem.positions = {0, list(work.ids), {}, {}, 1, 1};
  if (!fused) return problem;
  problem.operation = detail::Operation::rotate_and_cache;
  problem.q.norm = problem.k.norm = {work.weight.data, 0, 1e-6F, detail::NormOrder::before_rotation, true};
  problem.paging = {list(work.slots), shape.tokens, work.cache.k.shape[1],
                    work.cache.k.shape[0] * work.cache.k.shape[1]};
  problem.k.cache = output(work.cache.k);
  problem.v = {heads(work.v), shape.k_heads, shape.head_dim, {}, {}, output(work.cache.v)};
  return problem;
}

double seconds(const Rope& rope, const detail::RotateProblem& problem, const Tuning& tuning) {
  const Launches launch = [&](void* stream) {
    detail::gpu::run(rope.get()->spec, problem, {stream, detail::gpu::kCurrentDevice, nullptr, false},
                     tuning);
  };
  const Trial trial = problem.seq <= 256 ? from_graph(launch) : with_cold_cache(launch);
  std::vector<double> times(11);
  std::generate(times.begin(), times.end(), trial);
  return median(times);
}

// Prints each value's time over the default's: the geometric mean over the calls, and their range.
void sweep(const Knob& knob) {
  std::vector<std::vector<double>> log_ratios(knob.values.size());
  for (const int64_t tokens : knob.tokens) {
    for (const Shape& heads : knob.shapes) {
      const Shape shape{tokens, heads.q_heads, heads.k_heads, heads.head_dim};
      Workload work(shape, to_gpu);
      work.add_cache(shape.dtype);
      for (const bool fused : knob.fused) {
        const detail::RotateProblem problem = problem_of(shape, work, fused);
        const double usual = seconds(shape.rope(), problem, {});
        for (size_t i = 0; i < knob.values.size(); ++i) {
          Tuning tuning;
          // Otherwise the size of the call would decide, and not the value.
          if (knob.field == &Tuning::decode_tokens) tuning.decode_warps_per_multiprocessor = 0;
          tuning.*knob.field = knob.values[i];
          log_ratios[i].push_back(std::log(seconds(shape.rope(), problem, tuning) / usual));
        }
      }
    }
  }
  std::printf("%s, now %d:\n", knob.name, Tuning{}.*knob.field);
  for (size_t i = 0; i < knob.values.size(); ++i) {
    const std::vector<double>& logs = log_ratios[i];
    const auto [least, most] = std::ranges::minmax(logs);
    const double mean = std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(logs.size());
    std::printf("  %4d takes %.3f of the time (%.2f to %.2f)\n", knob.values[i], std::exp(mean),
                std::exp(least), std::exp(most));
  }
  std::fflush(stdout);
}

}  // namespace
}  // namespace ropekit::bench

int main() try {
  std::printf("On %s. The default value's own row shows the noise.\n", ropekit::bench::gpu_name().c_str());
  for (const auto& knob : ropekit::bench::knobs()) ropekit::bench::sweep(knob);
} catch (const std::exception& error) {
  std::fprintf(stderr, "nothing was measured: %s\n", error.what());
  return 1;
}
