#include "tests/support/scenario.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/staged_call.hpp"

namespace ropekit::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

// What an element of a buffer may become. One with no allowance must keep its bits.
struct Allowance {
  double error = -1;
  double scale = 1;
};

using Allowances = std::vector<Allowance>;

std::vector<const Placed*> buffers_of(const StagedCall& call) {
  return {&call.q_out, &call.k_out, &call.k_cache, &call.v_cache, &call.q, &call.k, &call.v};
}

// The design's bound on each channel of a head, before the output's rounding.
std::vector<double> head_bounds(const StagedCall& before, const Scenario& s, const Placed& input, int64_t in,
                                const Placed& truth, int64_t out, bool normalized) {
  const Rope& rope = before.rope;
  std::vector<double> bounds(rope.head_dim());
  if (normalized) {
    double largest = 0;
    for (int i = 0; i < rope.head_dim(); ++i)
      largest = std::max(largest, std::abs(truth.array->get(out + i)));
    std::fill(bounds.begin(), bounds.end(), 4e-6 * largest);
    return bounds;
  }
  const double factor =
      s.table || s.call == Call::shift || s.call == Call::shift_slots ? 1 : rope.attention_factor();
  const bool interleaved = rope.pairing() == Pairing::interleaved;
  for (int pair = 0; pair < rope.rotary_dim() / 2; ++pair) {
    const int x = rope.rotary_offset() + (interleaved ? 2 * pair : pair);
    const int y = x + (interleaved ? 1 : rope.rotary_dim() / 2);
    bounds[x] = bounds[y] =
        1e-6 * factor * std::hypot(input.array->get(in + x), input.array->get(in + y)) + 0x1p-148;
  }
  return bounds;
}

// One list for each of buffers_of.
std::vector<Allowances> allowances_of(const StagedCall& before, const StagedCall& truth, const Scenario& s) {
  std::vector<Allowances> all;
  for (const Placed* buffer : buffers_of(before))
    all.emplace_back(buffer->array != nullptr ? buffer->array->size() : 0);
  const auto allow = [](Allowances& list, int64_t first, const std::vector<double>& bounds, double scale) {
    for (size_t i = 0; i < bounds.size(); ++i) list[first + i] = {bounds[i], scale};
  };
  for (int64_t token = 0; token < std::max(s.batch, 1) * s.seq; ++token) {
    if (s.call == Call::shift_slots && std::ranges::count(before.slots, token) == 0) continue;
    const int64_t b = token / s.seq, t = token % s.seq;
    const int64_t slot = s.call == Call::cache && token < std::ssize(before.slots) ? before.slots[token] : -1;
    const auto row = [slot](const Placed& cache, int h) {
      return cache.index(slot / cache.shape[1], slot % cache.shape[1], h);
    };
    for (int h = 0; h < s.q_heads; ++h) {
      const int64_t out = before.q_out.index(b, t, h);
      allow(all[0], out,
            head_bounds(before, s, before.q, before.q.index(b, t, h), truth.q_out, out, !!s.q_norm), 1);
    }
    for (int h = 0; h < s.k_heads; ++h) {
      const int64_t out = before.k_out.index(b, t, h);
      const auto bounds =
          head_bounds(before, s, before.k, before.k.index(b, t, h), truth.k_out, out, !!s.k_norm);
      allow(all[1], out, bounds, 1);
      if (slot >= 0) allow(all[2], row(before.k_cache, h), bounds, before.k_scales[h]);
    }
    for (int h = 0; slot >= 0 && h < s.v_heads; ++h) {
      allow(all[3], row(before.v_cache, h), std::vector<double>(s.v_dim), before.v_scales[h]);
    }
  }
  if (!s.out_layout) std::tie(all[4], all[5]) = std::pair(all[0], all[1]);
  return all;
}

AssertionResult within(const Array& got, const Array& before, const Array& truth,
                       const Allowances& allowances) {
  const DType dtype = got.dtype();
  const double largest = dtype == DType::f8_e4m3 ? 448 : dtype == DType::f8_e5m2 ? 57344 : INFINITY;
  for (int64_t i = 0; i < got.size(); ++i) {
    const auto [error, scale] = allowances[i];
    if (error < 0) {
      if (got.bits(i) != before.bits(i))
        return AssertionFailure() << "element " << i << " changed, and must not";
      continue;
    }
    const double expected = std::clamp(truth.get(i) / scale, -largest, largest);
    const double division = scale != 1 ? 0x1p-24 * std::abs(expected) : 0;
    const double bound = error / scale + division + half_ulp(dtype, expected);
    if (!(std::abs(got.get(i) - expected) <= bound)) {
      return AssertionFailure() << "element " << i << " is " << got.get(i) << ", not " << expected << " +- "
                                << bound;
    }
  }
  return AssertionSuccess();
}

std::vector<std::vector<std::byte>> bytes_of(const StagedCall& call) {
  std::vector<std::vector<std::byte>> bytes;
  for (const Placed* buffer : buffers_of(call)) {
    bytes.push_back(buffer->array != nullptr ? buffer->array->bytes() : std::vector<std::byte>());
  }
  return bytes;
}

}  // namespace

double half_ulp(DType dtype, double value) {
  const auto spacing = [value](int mantissa_bits, int min_exponent) {
    return std::ldexp(0.5, std::max(std::ilogb(value), min_exponent) - mantissa_bits);
  };
  switch (dtype) {
    case DType::f16: return spacing(10, -14);
    case DType::bf16: return spacing(7, -126);
    case DType::f8_e4m3: return spacing(3, -6);
    case DType::f8_e5m2: return spacing(2, -14);
    default: return 0;
  }
}

std::vector<std::vector<std::byte>> bytes_after(const Device& device, const Scenario& scenario) {
  StagedCall call(device, scenario, false);
  call.run();
  return bytes_of(call);
}

AssertionResult matches_oracle(const Device& device, const Scenario& scenario) {
  StagedCall got(device, scenario, false);
  StagedCall truth(oracle(), scenario, true);
  StagedCall before(portable(), scenario, false);
  if (got.run() != 0) return AssertionFailure() << "the fault word is set; " << scenario;
  truth.run();

  const std::vector<Allowances> allowances = allowances_of(before, truth, scenario);
  for (size_t i = 0; i < allowances.size(); ++i) {
    if (allowances[i].empty()) continue;
    AssertionResult result = within(*buffers_of(got)[i]->array, *buffers_of(before)[i]->array,
                                    *buffers_of(truth)[i]->array, allowances[i]);
    if (!result) return result << " in buffer " << i << "; " << scenario;
  }
  if (device.is_oracle() || scenario.q_norm || scenario.k_norm) return AssertionSuccess();
  before.run();
  if (bytes_of(got) != bytes_of(before))
    return AssertionFailure() << "the bits differ from portable's; " << scenario;
  return AssertionSuccess();
}

}  // namespace ropekit::test
