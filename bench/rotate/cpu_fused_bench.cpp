// The fused step on the CPU, in each format.
#include <cstring>

#include "bench/rotate/cpu_contest.hpp"
#include "bench/support/passes.hpp"
#include "host/simd/rotate/encoder.hpp"
#include "host/simd/target.hpp"

namespace ropekit::bench {
namespace {

// With `fetch`, it also starts on the next token's V and its rows of the cache.
void copy_to_cache(const Workload& work, int64_t token, int64_t row, bool fetch) {
  const auto* slots = static_cast<const int64_t*>(work.slots.data);
  if (fetch && token + 1 < work.slots.shape[0]) {
    for (const char* next :
         {byte_at(work.v, (token + 1) * row), byte_at(work.cache.k, slots[token + 1] * row),
          byte_at(work.cache.v, slots[token + 1] * row)})
      detail::simd::prefetch<detail::simd::Into::l2>(next, 0, static_cast<int>(row));
  }
  std::memcpy(byte_at(work.cache.k, slots[token] * row), byte_at(work.k, token * row), row);
  std::memcpy(byte_at(work.cache.v, slots[token] * row), byte_at(work.v, token * row), row);
}

// The floor moves the same bytes and does nothing else: a pass over Q and K, and a copy of K and V by slot.
Trial memory_floor(const Shape& shape, const Workload& work, const Pass& pass) {
  const int64_t q_row = shape.bytes_of(shape.q_heads) / shape.tokens,
                row = shape.bytes_of(shape.k_heads) / shape.tokens;
  return on_cpu(work.qk_bytes(), [=, &work] {
    for (int64_t t = 0; t < shape.tokens; ++t) {
      in_place_pass(pass, byte_at(work.q, t * q_row), 1, q_row, q_row);
      in_place_pass(pass, byte_at(work.k, t * row), 1, row, row);
      copy_to_cache(work, t, row, pass.bytes_ahead != 0);
    }
  });
}

// The fused step as three passes. ropekit has no norm or FP8 store alone, so those passes also turn by zero.
Trial separate_passes(const Shape& shape, const Workload& work) {
  const Rope still({shape.head_dim, shape.pairing, 0, 0, 0, std::vector(shape.head_dim / 2, 0.0)});
  const int64_t row = shape.bytes_of(shape.k_heads) / shape.tokens;
  return on_cpu(work.qk_bytes(), [=, &work, rope = shape.rope()] {
    rotate(still, {.q = work.q, .k = work.k, .q_norm = RmsNorm{work.weight}, .k_norm = RmsNorm{work.weight}},
           Host{});
    rotate(rope, work.rotation(), Host{});
    if (work.cache.k.dtype != work.k.dtype)
      return rotate_and_cache(still, {{}, work.k, work.v, 0, work.cache, work.slots}, Host{});
    for (int64_t t = 0; t < shape.tokens; ++t) copy_to_cache(work, t, row, true);
  });
}

void add_fused(const Shape& shape, DType cache_dtype) {
  add(std::string("fused/cache:") + name(cache_dtype), shape, [=](benchmark::State& state, Workload& work) {
    work.add_cache(cache_dtype);
    std::vector<Rival> rivals{{"separate", separate_passes(shape, work)}};
    for (const Pass& pass : kPasses) {
      if (cache_dtype == shape.dtype && pass.streams == 1)
        rivals.push_back({"floor", memory_floor(shape, work, pass)});
    }
    const auto call = [rope = shape.rope(), args = work.fused()] { rotate_and_cache(rope, args, Host{}); };
    contest(state, work.fused_traffic(), on_cpu(work.qk_bytes(), call), rivals);
  });
}

// A pass that only quantises `from`, token by token, with the library's own loops and prefetching. With
// `slots` it writes a paged cache.
void quantizing_pass(const Tensor& from, const Tensor& to, const Tensor& scale, const Tensor& token_scales,
                     const Tensor& slots) {
  const auto heads = static_cast<int>(from.shape[1]), dim = static_cast<int>(from.shape[2]);
  const auto dtype = static_cast<DType>(from.dtype);
  const int64_t tokens = from.shape[0], step = dim * size_of(dtype);
  const detail::Output output{{byte_at(to, 0), 0, heads * dim, dim},
                              static_cast<DType>(to.dtype),
                              static_cast<const char*>(scale.data),
                              0};
  const detail::Heads scales{static_cast<char*>(token_scales.data), 0, heads * int64_t{sizeof(float)},
                             sizeof(float)};
  const detail::Operand operand{{}, heads, dim, {}, output, {}, scales};
  const detail::simd::Encoder encoder(detail::simd::best(), dtype, operand, operand.out);
  const auto row_of = [&](int64_t token) {
    return slots.data != nullptr ? static_cast<const int64_t*>(slots.data)[token] : token;
  };
  for (int64_t token = 0; token < tokens; ++token) {
    for (int first = 0; first < heads; first += 8) {
      const int count = std::min(8, heads - first);
      const char* values = byte_at(from, (token * heads + first) * step);
      detail::simd::prefetch(values, 4096, count * step);
      if (token + 1 < tokens) detail::simd::prefetch(output.at(0, row_of(token + 1), first), 0, count * dim);
      for (int i = 0; i < count; ++i) encoder.store(values + i * step, 0, row_of(token), first + i);
    }
  }
}

// Q as FP8, beside an FP8 cache.
void add_fp8_q(const Shape& shape) {
  add("quantized/q:f8_e4m3", shape, [=](benchmark::State& state, Workload& work) {
    work.add_cache(DType::f8_e4m3);
    const Buffer codes(DType::f8_e4m3, {shape.tokens, shape.q_heads, shape.head_dim});
    const Rope rope = shape.rope();
    const RotateAndCacheArgs step = work.fused();
    RotateAndCacheArgs args = step;
    args.q_out = codes.tensor;
    args.q_out_scale = work.cache.k_scale;
    const auto separate = [&] {
      rotate_and_cache(rope, step, Host{});
      quantizing_pass(work.q, args.q_out, args.q_out_scale, {}, {});
    };
    contest(state, work.fused_traffic() - codes.bytes,
            on_cpu(work.qk_bytes(), [&] { rotate_and_cache(rope, args, Host{}); }),
            {{"separate", on_cpu(work.qk_bytes(), separate)}});
  });
}

// The rival `lean` leaves out the 16-bit cache, which the quantising pass has no need of.
void add_token_scales(const Shape& shape, DType dtype) {
  add(std::string("quantized/token_scales:") + name(dtype), shape,
      [=](benchmark::State& state, Workload& work) {
        work.add_cache(shape.dtype);
        const RotateAndCacheArgs step = work.fused();
        work.add_cache(dtype);
        PagedCache& cache = work.cache;
        const Buffer k_scales(DType::f32, {cache.k.shape[0], cache.k.shape[1], shape.k_heads}),
            v_scales(DType::f32, {cache.k.shape[0], cache.k.shape[1], shape.k_heads});
        cache = {cache.k, cache.v, {}, {}, k_scales.tensor, v_scales.tensor};
        const Rope rope = shape.rope();
        const RotateAndCacheArgs args = work.fused();
        const auto then_quantize = [&](const auto& first) {
          return on_cpu(work.qk_bytes(), [&, first] {
            first();
            quantizing_pass(step.k, cache.k, {}, cache.k_token_scales, step.slots);
            quantizing_pass(step.v, cache.v, {}, cache.v_token_scales, step.slots);
          });
        };
        const RotateArgs turn{.q = step.q,
                              .k = step.k,
                              .positions = step.positions,
                              .q_norm = step.q_norm,
                              .k_norm = step.k_norm};
        contest(state, work.fused_traffic(),
                on_cpu(work.qk_bytes(), [&] { rotate_and_cache(rope, args, Host{}); }),
                {{"separate", then_quantize([&] { rotate_and_cache(rope, step, Host{}); })},
                 {"lean", then_quantize([&] { rotate(rope, turn, Host{}); })}});
      });
}

// A conversion of keys to another theta, beside a shift of each by its own delta.
void add_convert(const Shape& shape) {
  add("convert", shape, [=](benchmark::State& state, Workload& work) {
    const Rope rope = shape.rope(), other({shape.head_dim, shape.pairing, 3e6});
    const int64_t bytes = shape.bytes_of(shape.k_heads);
    contest(state, 2 * bytes,
            on_cpu(bytes, [&] { convert(rope, other, {.k = work.k, .positions = work.ids}, Host{}); }),
            {{"shift", on_cpu(bytes, [&] { shift(rope, {.k = work.k, .deltas = work.ids}, Host{}); })}});
  });
}

const bool registered = [] {
  for (const Shape& shape : shapes_of({1, 16, 256, 2048, 8192}, {64, 72, 80, 96, 128, 192, 256})) {
    if (shape.q_heads != 32) continue;
    for (const DType cache_dtype : {shape.dtype, DType::f8_e4m3}) add_fused(shape, cache_dtype);
  }
  for (const int64_t tokens : {1, 256, 8192}) {
    add_fp8_q({tokens});
    add_convert({tokens});
    for (const DType dtype : {DType::i8, DType::f8_e4m3}) add_token_scales({tokens}, dtype);
  }
  return true;
}();

}  // namespace
}  // namespace ropekit::bench
