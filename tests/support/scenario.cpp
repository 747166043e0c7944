#include "tests/support/scenario.hpp"

#include <algorithm>
#include <cmath>

#include "host/reference/number.hpp"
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
  std::optional<double> expected{};  // In place of the oracle's element.
};

using Allowances = std::vector<Allowance>;

std::vector<const Placed*> buffers_of(const StagedCall& call) {
  return {&call.q_out, &call.k_out, &call.k_cache,        &call.v_cache,       &call.q,
          &call.k,     &call.v,     &call.k_token_scales, &call.v_token_scales};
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
std::vector<Allowances> allowances_of(const StagedCall& before, const StagedCall& truth,
                                      const StagedCall& got, const Scenario& s) {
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
    // The codes are judged by the scale that was stored with them, and that scale by the formula.
    const auto scale_of = [&](bool is_v, int h, const std::vector<double>& bounds) {
      if (!s.token_scales) return (is_v ? before.v_scales : before.k_scales)[h];
      const Placed &scales = is_v ? got.v_token_scales : got.k_token_scales,
                   &values = is_v ? truth.v_cache : truth.k_cache;
      double largest = 0;
      for (size_t i = 0; i < bounds.size(); ++i)
        largest = std::max(largest, std::abs(values.array->get(row(values, h) + i)));
      const double limit = s.fp8 == DType::i8 ? 127 : 448,
                   expected = std::max(largest / limit, double{1e-6F});
      all[is_v ? 8 : 7][row(scales, h)] = {std::ranges::max(bounds) / limit + 0x1p-24 * expected, 1,
                                           expected};
      return scales.array->get(row(scales, h));
    };
    for (int h = 0; h < s.q_heads; ++h) {
      const int64_t out = before.q_out.index(b, t, h);
      allow(all[0], out,
            head_bounds(before, s, before.q, before.q.index(b, t, h), truth.q_out, out, !!s.q_norm),
            before.q_out_scales[h]);
    }
    for (int h = 0; h < s.k_heads; ++h) {
      const int64_t out = before.k_out.index(b, t, h);
      const auto bounds =
          head_bounds(before, s, before.k, before.k.index(b, t, h), truth.k_out, out, !!s.k_norm);
      allow(all[1], out, bounds, before.k_out_scales[h]);
      if (slot >= 0) allow(all[2], row(before.k_cache, h), bounds, scale_of(false, h, bounds));
    }
    for (int h = 0; slot >= 0 && h < s.v_heads; ++h) {
      const std::vector<double> exact(s.v_dim);
      allow(all[3], row(before.v_cache, h), exact, scale_of(true, h, exact));
    }
  }
  if (before.q.array == before.q_out.array) all[4] = all[0];
  if (before.k.array == before.k_out.array) all[5] = all[1];
  return all;
}

AssertionResult within(const Array& got, const Array& before, const Array* truth,
                       const Allowances& allowances) {
  const DType dtype = got.dtype();
  const double largest = dtype == DType::f8_e4m3 ? 448 : dtype == DType::f8_e5m2 ? 57344 : INFINITY;
  for (int64_t i = 0; i < got.size(); ++i) {
    const auto [error, scale, given] = allowances[i];
    if (error < 0) {
      if (got.bits(i) != before.bits(i))
        return AssertionFailure() << "element " << i << " changed, and must not";
      continue;
    }
    const double expected = std::clamp(given ? *given : truth->get(i) / scale, -largest, largest);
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

double rounded(DType dtype, double value) {
  double storage = 0;
  detail::reference::store(&storage, dtype, 0, value);
  return static_cast<double>(detail::reference::load(&storage, dtype));
}

double half_ulp(DType dtype, double value) {
  const auto spacing = [value](int mantissa_bits, int min_exponent) {
    return std::ldexp(0.5, std::max(std::ilogb(value), min_exponent) - mantissa_bits);
  };
  switch (dtype) {
    case DType::f16: return spacing(10, -14);
    case DType::bf16: return spacing(7, -126);
    case DType::f8_e4m3: return spacing(3, -6);
    case DType::f8_e5m2: return spacing(2, -14);
    case DType::f4_e2m1: return spacing(1, 0);
    case DType::i8: return 0.5;
    default: return 0;
  }
}

std::vector<std::vector<std::byte>> bytes_after(const Device& device, const Scenario& scenario) {
  StagedCall call(device, scenario, false);
  call.run();
  return bytes_of(call);
}

AssertionResult gradients_match_oracle(const Device& device, const Scenario& scenario) {
  StagedCall got(device, scenario, false), truth(oracle(), scenario, true), before(oracle(), scenario, false);
  for (StagedCall* call : {&got, &truth, &before}) call->stage_gradients();
  if (got.run_backward() != 0) return AssertionFailure() << "the fault word is set; " << scenario;
  truth.run_backward();

  const auto allow = [](Allowances& list, const Array& values, int64_t first, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values.get(first + i)));
    std::fill_n(list.begin() + first, count, Allowance{1e-5 * largest});
  };
  std::vector<std::pair<const Array*, std::vector<std::byte>>> first_run;
  const auto check = [&](const Array& result, const Array& old, const Array& expected,
                         const Allowances& list) {
    first_run.emplace_back(&result, result.bytes());
    return within(result, old, &expected, list);
  };
  for (const int which : {0, 1}) {
    const Placed& expected = *buffers_of(truth)[which];
    if (expected.array == nullptr) continue;
    Allowances list(expected.array->size());
    for (int64_t head = 0; head < expected.shape[0] * expected.shape[1] * expected.shape[2]; ++head) {
      const int64_t token = head / expected.shape[2];
      allow(list, *expected.array,
            expected.index(token / scenario.seq, token % scenario.seq, head % expected.shape[2]),
            expected.shape[3]);
    }
    AssertionResult result =
        check(*buffers_of(got)[which]->array, *buffers_of(before)[which]->array, *expected.array, list);
    if (!result) return result << " in the gradient of input " << which << "; " << scenario;
    if (buffers_of(got)[4 + which]->array->bytes() != buffers_of(before)[4 + which]->array->bytes())
      return AssertionFailure() << "an input changed; " << scenario;
    for (const int kind : {0, 1}) {
      const Array* sums = truth.channel_gradients[which][kind];
      if (sums == nullptr) continue;
      list.assign(sums->size(), {});
      allow(list, *sums, 0, sums->size() - 1);
      result =
          check(*got.channel_gradients[which][kind], *before.channel_gradients[which][kind], *sums, list);
      if (!result)
        return result << " in the gradient of " << (kind == 0 ? "weight " : "bias ") << which << "; "
                      << scenario;
    }
  }
  got.run_backward();
  for (const auto& [array, bytes] : first_run) {
    if (array->bytes() != bytes) return AssertionFailure() << "a second run gives other bits; " << scenario;
  }
  return AssertionSuccess();
}

AssertionResult matches_oracle(const Device& device, const Scenario& scenario) {
  StagedCall got(device, scenario, false);
  StagedCall truth(oracle(), scenario, true);
  StagedCall before(portable(), scenario, false);
  if (got.run() != 0) return AssertionFailure() << "the fault word is set; " << scenario;
  truth.run();

  const std::vector<Allowances> allowances = allowances_of(before, truth, got, scenario);
  for (size_t i = 0; i < allowances.size(); ++i) {
    if (allowances[i].empty()) continue;
    AssertionResult result = within(*buffers_of(got)[i]->array, *buffers_of(before)[i]->array,
                                    buffers_of(truth)[i]->array, allowances[i]);
    if (!result) return result << " in buffer " << i << "; " << scenario;
  }
  if (device.is_oracle() || scenario.q_norm || scenario.k_norm) return AssertionSuccess();
  before.run();
  if (bytes_of(got) != bytes_of(before))
    return AssertionFailure() << "the bits differ from portable's; " << scenario;
  return AssertionSuccess();
}

}  // namespace ropekit::test
