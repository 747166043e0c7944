#include "bench/support/passes.hpp"

#include <cstring>

#include "host/simd/prefetch.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#define ROPEKIT_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define ROPEKIT_WIDEST_VECTORS
#endif

namespace ropekit::bench {
namespace {

using detail::simd::Into;
using detail::simd::prefetch;

constexpr int kStepWords = 64;  // Four cache lines.

// Each stream has `words`, and starts `spacing` words after the last one.
ROPEKIT_WIDEST_VECTORS void flip(const Pass pass, uint32_t* first, int64_t words, int64_t spacing,
                                 uint32_t mask) {
  const int64_t whole = words / kStepWords * kStepWords;
  for (int64_t at = 0; at < whole; at += kStepWords) {
    for (int stream = 0; stream < pass.streams; ++stream) {
      uint32_t* step = first + stream * spacing + at;
      if (pass.into_l1) {
        prefetch<Into::l1>(step, pass.bytes_ahead, 4 * kStepWords);
      } else if (pass.bytes_ahead != 0) {
        prefetch<Into::l2>(step, pass.bytes_ahead, 4 * kStepWords);
      }
      for (int i = 0; i < kStepWords; ++i) step[i] ^= mask;
    }
  }
  for (int stream = 0; stream < pass.streams; ++stream) {
    for (int64_t i = whole; i < words; ++i) first[stream * spacing + i] ^= mask;
  }
}

}  // namespace

void in_place_pass(const Pass& pass, void* data, int64_t rows, int64_t row_stride, int64_t bytes) {
  const volatile uint32_t nothing = 0;
  auto* words = static_cast<uint32_t*>(data);
  const Pass alone{1, pass.bytes_ahead, pass.into_l1};
  if (row_stride == bytes) {
    // An odd number of steps keeps the streams in different sets of the caches.
    const int64_t all = rows * bytes / 4, steps = all / pass.streams / kStepWords;
    const int64_t each = (steps % 2 == 0 && steps != 0 ? steps - 1 : steps) * kStepWords;
    flip(pass, words, each, each, nothing);
    return flip(alone, words + pass.streams * each, all - pass.streams * each, 0, nothing);
  }
  const int64_t each = rows / pass.streams, stride = row_stride / 4;
  for (int64_t row = 0; row < each; ++row)
    flip(pass, words + row * stride, bytes / 4, each * stride, nothing);
  for (int64_t row = each * pass.streams; row < rows; ++row)
    flip(alone, words + row * stride, bytes / 4, 0, nothing);
}

void streaming_copy(void* to, const void* from, int64_t bytes) {
#ifdef __x86_64__
  const auto* in = static_cast<const __m128i*>(from);
  auto* out = static_cast<__m128i*>(to);
  for (int64_t line = 0; line < bytes / 64; ++line, in += 4, out += 4) {
    prefetch<Into::l1>(in, 4096, 64);
    for (int i = 0; i < 4; ++i) _mm_stream_si128(out + i, _mm_load_si128(in + i));
  }
  _mm_sfence();
#else
  std::memcpy(to, from, bytes);
#endif
}

}  // namespace ropekit::bench
