// The rotation and the fused step on a GPU. docs/performance.md explains the columns.
#include "bench/support/contest.hpp"
#include "bench/support/gpu_timing.hpp"

namespace ropekit::bench {
namespace {

// Up to here a call is bound by latency, and is timed as an engine's decode step would run it.
bool is_small(const Shape& shape) { return shape.tokens <= 256; }

Trial timed(const Shape& shape, const Launches& launches) {
  return is_small(shape) ? from_graph(launches) : with_cold_cache(launches);
}

std::vector<Rival> ceilings(const Shape& shape, int64_t traffic) {
  if (is_small(shape)) return {{"empty_kernel", from_graph(launch_empty_kernel)}};
  return {{"copy", with_cold_cache(copy_of(traffic))}};
}

Trial rotation(const Shape& shape, const Workload& work, bool mrope, bool dependent_launch) {
  return timed(shape, [=, rope = shape.rope(mrope), args = work.rotation(mrope)](void* stream) {
    rotate(rope, args, Cuda{.stream = stream, .dependent_launch = dependent_launch});
  });
}

void add_rotation(const Shape& shape) {
  add_contest("rotate/cuda/" + shape.name(), [=](benchmark::State& state) {
    const Workload work(shape, to_gpu);
    std::vector<Rival> rivals = ceilings(shape, 2 * work.qk_bytes());
    if (shape.head_dim == 128) {
      rivals.push_back({"mrope", rotation(shape, work, true, false)});
      rivals.push_back({"dependent", rotation(shape, work, false, true)});
    }
    contest(state, 2 * work.qk_bytes(), rotation(shape, work, false, false), rivals);
  });
}

void add_fused(const Shape& shape, DType cache_dtype) {
  add_contest(std::string("fused/cuda/cache:") + name(cache_dtype) + "/" + shape.name(),
              [=](benchmark::State& state) {
                Workload work(shape, to_gpu);
                work.add_cache(cache_dtype);
                std::vector<Rival> rivals = ceilings(shape, work.fused_traffic());
                rivals.push_back({"separate", timed(shape, separate_launches(shape, work))});
                const auto call = [rope = shape.rope(), args = work.fused()](void* stream) {
                  rotate_and_cache(rope, args, Cuda{stream});
                };
                contest(state, work.fused_traffic(), timed(shape, call), rivals);
              });
}

// A step into pages, with the heads of the family that reads them.
struct PagedStep {
  const char* format;
  RopeOptions rope;
  int q_heads;
  int k_heads;
  int k_dim;
  int v_dim;
};

void add_paged(const PagedStep& step, int64_t tokens) {
  const Shape shape{tokens, step.q_heads, step.k_heads, step.rope.head_dim, DType::bf16, step.rope.pairing};
  add_contest(
      std::string("fused/cuda/pages:") + step.format + "/" + shape.name(), [=](benchmark::State& state) {
        Workload work(shape, to_gpu);
        work.add_cache(DType::f8_e4m3);  // Its slots and scales are used.
        const Pages pages{&page_format(step.format), 16, step.k_heads, step.v_dim, DType::bf16};
        const int64_t blocks = work.cache.k.shape[0], page = page_bytes(pages),
                      v_size = tokens * step.k_heads * step.v_dim;
        const Memory memory = to_gpu(std::vector<char>(blocks * page).data(), blocks * page);
        const Memory v = to_gpu(random_values(DType::bf16, v_size + 1).data(), 2 * v_size + 2);
        const Tensor scale = pages.format->k.scales == ROPEKIT_F8_E4M3 ? work.cache.k_scale : Tensor();
        const RotateAndCacheArgs args{
            .q = work.q,
            .k = work.k.slice(2, 0, step.k_dim),
            .v =
                step.v_dim != 0 ? Tensor(v.get(), DType::bf16, {tokens, step.k_heads, step.v_dim}) : Tensor(),
            .positions = work.ids,
            .cache = PagedCache::from_pages({memory.get(), DType::u8, {blocks, page}}, pages, scale, scale),
            .slots = work.slots,
            .write_k = false};
        const Rope rope(step.rope);
        const int64_t traffic =
            tokens * (4 * step.q_heads * rope.rotary_dim() + 2 * step.k_heads * step.k_dim + page / 16) +
            2 * v_size;
        const auto call = [=](void* stream) { rotate_and_cache(rope, args, Cuda{stream}); };
        contest(state, traffic, timed(shape, call), ceilings(shape, traffic));
      });
}

const bool registered = [] {
  const RopeOptions mla{192, Pairing::interleaved, 1e4, 64, 128}, v4{512, Pairing::interleaved, 1e4, 64, 448};
  for (const PagedStep& step : {PagedStep{"ds_mla", mla, 16, 1, 64, 512},
                                {"ds_v4", v4, 8, 1, 512, 0},
                                {"ds_v41", v4, 8, 1, 512, 0},
                                {"indexer_fp8", {128, Pairing::split_half, 1e4, 64}, 64, 1, 128, 0},
                                {"nvfp4", {128, Pairing::split_half, 1e4}, 32, 8, 128, 128}}) {
    for (const int64_t tokens : {16, 8192}) add_paged(step, tokens);
  }
  for (const Shape& shape : fused_shapes()) {
    for (const DType cache_dtype : {shape.dtype, DType::f8_e4m3}) add_fused(shape, cache_dtype);
  }
  for (const Shape& shape : shapes_of({1, 16, 256, 2048, 8192, 32768}, {64, 80, 96, 128, 256}))
    add_rotation(shape);
  return true;
}();

}  // namespace
}  // namespace ropekit::bench
