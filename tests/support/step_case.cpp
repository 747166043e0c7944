#include "tests/support/step_case.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/support/random.hpp"
#include "tests/support/stored_heads.hpp"

namespace ropekit::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;

constexpr int kPageRows = 8;

Tensor viewed_as(DType dtype, const Array& bytes, int64_t first_byte, std::initializer_list<int64_t> shape,
                 std::initializer_list<int64_t> strides = {}) {
  return {static_cast<char*>(bytes.list().data) + first_byte, dtype, shape, strides};
}

// A step's buffers and arguments on one device. With `unrounded`, it holds the same inputs as f64, and has
// plain outputs and caches of f64.
class StagedStep {
 public:
  StagedStep(const Device& device, const StepCase& s, bool unrounded)
      : rope(s.rope), space(device), s_(s), unrounded_(unrounded), random_(s.seed) {
    const int k_dim = s.k_is_slice ? rope.rotary_dim() : rope.head_dim();
    args.q = input(s.q_heads, rope.head_dim(), q);
    args.k = input(s.kv_heads, k_dim, k);
    StoredHeads v;
    if (s.v_dim != 0) args.v = s.v_is_k ? args.k : input(s.kv_heads, s.v_dim, v);
    args.write_k = s.write_k;
    norm(s.q_norm, args.q, args.q_norm, args.q_layer_norm);
    norm(s.k_norm, args.k, args.k_norm, args.k_layer_norm);
    norm(s.v_norm, args.v, args.v_norm, args.v_layer_norm);
    if (s.factor == Factor::per_token) args.q_factor = values(DType::f32, s.tokens, 3).list();
    if (s.factor == Factor::per_head)
      args.q_factor = values(DType::f32, s.tokens * s.q_heads, 3).view({s.tokens, s.q_heads}, {1, s.tokens});
    args.positions = ids();
    slots.resize(blocks_ * kPageRows);
    std::iota(slots.begin(), slots.end(), 0);
    for (int i = 0; i < s.tokens; ++i) {
      std::swap(slots[i], slots[random_.between(i, std::ssize(slots) - 1)]);
      if (i != 0 && random_.one_in(5)) slots[i] = -1;
    }
    slots.resize(s.tokens);
    args.slots = space.array_of(DType::i32, {slots.begin(), slots.end()}).list();
    if (s.format.empty() || unrounded) {
      PagedCache& cache = args.cache;
      cache.k = plain_cache(s.k_cache, s.strided_k, k_dim, k_cache, cache.k_scale, cache.k_token_scales);
      if (s.v_dim != 0)
        cache.v = plain_cache(s.v_cache, s.strided_v, s.v_dim, v_cache, cache.v_scale, cache.v_token_scales);
    } else {
      stage_pages();
    }
    if (s.fp8_q && !unrounded) stage_fp8_q();
  }

  uint32_t run() {
    return space.run([&](const Backend& on) { rotate_and_cache(rope, args, on); });
  }

  Tensor ids() {
    std::vector<double> all(s_.tokens);
    for (double& id : all) id = static_cast<double>(random_.between(1, (int64_t{1} << 31) - 1));
    return space.array_of(DType::i64, all).list();
  }

  [[nodiscard]] std::vector<std::vector<std::byte>> bytes() const {
    std::vector<std::vector<std::byte>> all;
    for (const Array* array : memories) all.push_back(array->bytes());
    return all;
  }

  const Rope rope;
  Workspace space;
  RotateAndCacheArgs args;
  StoredHeads q, k, k_cache, v_cache;  // `q` is where its results are.
  std::vector<int64_t> slots;
  std::vector<Array*> memories;  // All that a call might write.

 private:
  Array& values(DType dtype, int64_t size, double magnitude, bool widens = false) {
    Array& array = space.array(unrounded_ && widens ? DType::f64 : dtype, size);
    for (int64_t i = 0; i < size; ++i) array.set(i, rounded(dtype, random_.real() * magnitude));
    return array;
  }

  // Every few channels have another magnitude, so that a group with its neighbour's scale shows.
  Tensor input(int heads, int dim, StoredHeads& stored) {
    const int64_t first = s_.misalignment;
    Array& array = values(s_.dtype, first + int64_t{s_.tokens} * heads * dim, s_.magnitude, true);
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, array.get(i) * (1 << (i / 16 * 7 % 5)));
    const DType dtype = array.dtype();
    stored = {memories.emplace_back(&array), dim, [=](int64_t token, int head, int channel) {
                return Entry{0, dtype, first + (token * heads + head) * dim + channel};
              }};
    return array.view({s_.tokens, heads, dim}, {}, first);
  }

  void norm(const std::optional<NormChoice>& choice, const Tensor& of, std::optional<RmsNorm>& rms,
            std::optional<LayerNorm>& layer) {
    if (!choice) return;
    const auto per_channel = [&] {
      const int64_t channels = (choice->across_heads ? of.shape[1] : 1) * of.shape[2];
      return values(choice->f32_weight ? DType::f32 : s_.dtype, channels, 2, true).list();
    };
    const Tensor weight = choice->gain != Gain::none ? per_channel() : Tensor();
    if (choice->layer_norm) {
      layer = LayerNorm{weight, per_channel()};
    } else {
      rms = RmsNorm{weight, 1e-6, choice->gain, choice->after_rotation, choice->across_heads};
    }
  }

  Array& memory(int64_t bytes) { return *memories.emplace_back(&space.array(DType::u8, bytes)); }

  Tensor given_scale(StoredHeads& stored, float scale) {
    stored.given = scale;
    return space.array_of(DType::f32, {scale}).list();
  }

  // Token scales follow all the codes.
  static void add_token_scales(StoredHeads& stored, int64_t first_byte, int heads) {
    stored.group = stored.dim;
    stored.scale = [=](int64_t row, int head, int /*group*/) {
      return Entry{first_byte, DType::f32, row * heads + head};
    };
  }

  Tensor plain_cache(std::optional<DType> chosen, bool strided, int64_t dim, StoredHeads& stored,
                     Tensor& scale, Tensor& token_scales) {
    const DType dtype = unrounded_ ? DType::f64 : chosen.value_or(s_.dtype);
    const int heads = s_.kv_heads;
    const int64_t block = kPageRows * heads * dim, codes = blocks_ * block * size_of(dtype);
    const int64_t row = strided ? 1 : heads * dim, head = strided ? kPageRows * dim : dim,
                  step = strided ? kPageRows : 1;
    Array& bytes = memory(codes + blocks_ * kPageRows * heads * 4);
    stored = {&bytes, static_cast<int>(dim), [=](int64_t slot, int h, int channel) {
                return Entry{0, dtype,
                             slot / kPageRows * block + slot % kPageRows * row + h * head + channel * step};
              }};
    if (dtype == DType::i8) {
      add_token_scales(stored, codes, heads);
      token_scales = viewed_as(DType::f32, bytes, codes, {blocks_, kPageRows, heads});
    } else if (size_of(dtype) == 1) {
      scale = given_scale(stored, 0.3F);
    }
    return viewed_as(dtype, bytes, 0, {blocks_, kPageRows, heads, dim}, {block, row, head, step});
  }

  void stage_pages() {
    Pages pages{&format_named(s_.format), kPageRows, s_.kv_heads};
    pages.dtype = s_.dtype == DType::f16 ? DType::f16 : DType::bf16;
    if (pages.format->k.channels == 0) pages.head_dim = rope.head_dim();
    const int64_t needed = page_bytes(pages), page = needed + 48;
    Array& bytes = memory(blocks_ * page);
    std::tie(k_cache, v_cache) = preset_heads(s_.format, bytes, page, pages, rope.head_dim());
    args.cache = PagedCache::from_pages(bytes.view({blocks_, needed + 3}, {page, 1}), pages);
    if (!s_.format.starts_with("nvfp4")) return;
    args.cache.k_scale = given_scale(k_cache, 0.3F);
    args.cache.v_scale = given_scale(v_cache, 0.011F);
  }

  void stage_fp8_q() {
    const int heads = s_.q_heads, dim = rope.head_dim();
    const int64_t codes = (int64_t{s_.tokens} * heads * dim + 3) / 4 * 4;
    Array& bytes = memory(codes + int64_t{s_.tokens} * heads * 4);
    q = {&bytes, dim, [=](int64_t token, int head, int channel) {
           return Entry{0, DType::f8_e4m3, (token * heads + head) * dim + channel};
         }};
    args.q_out = viewed_as(DType::f8_e4m3, bytes, 0, {s_.tokens, heads, dim});
    if (!s_.q_token_scales) return static_cast<void>(args.q_out_scale = given_scale(q, 0.07F));
    add_token_scales(q, codes, heads);
    args.q_token_scales = viewed_as(DType::f32, bytes, codes, {s_.tokens, heads});
    const StoredHeads& rule = k_cache.power_of_two ? k_cache : v_cache;
    if (rule.power_of_two) q.power_of_two = true, q.smallest_scale = rule.smallest_scale;
  }

  const StepCase& s_;
  bool unrounded_;
  Random random_;
  int64_t blocks_ = s_.tokens / kPageRows + 2;
};

// The design's bound on each channel of a head whose exact results are given. `rope` is null for V.
std::vector<double> bounds_of(const std::vector<double>& exact, const Rope* rope, bool normalized,
                              bool has_factor) {
  double largest = 0;
  for (const double x : exact) largest = std::max(largest, std::abs(x));
  std::vector<double> bounds(exact.size(), 4e-6 * largest);
  if (normalized) return bounds;
  for (size_t i = 0; i < exact.size(); ++i) bounds[i] = has_factor ? 0x1p-24 * std::abs(exact[i]) : 0;
  const int pairs = rope != nullptr ? rope->rotary_dim() / 2 : 0;
  for (int pair = 0; pair < pairs; ++pair) {
    const bool interleaved = rope->pairing() == Pairing::interleaved;
    const int x =
        (std::ssize(exact) == rope->head_dim() ? rope->rotary_offset() : 0) + (interleaved ? 2 * pair : pair);
    const int y = x + (interleaved ? 1 : pairs);
    bounds[x] = bounds[y] = 1e-6 * std::hypot(exact[x], exact[y]) + 0x1p-148;
  }
  return bounds;
}

// Remembers a step's bytes, and which of them a call may change.
class Judge {
 public:
  explicit Judge(const StagedStep& step) : step_(step), before_(step.bytes()) {
    for (const Array* memory : step.memories) is_written_[memory].resize(memory->bytes().size());
  }

  void expect(const char* what, const StoredHeads& stored, int64_t row, int head,
              const std::vector<double>& exact, const std::vector<double>& bounds, int first = 0,
              int end = -1) {
    if (!verdict_) return;
    verdict_ =
        stored.holds(row, head, exact, bounds, first, end < 0 ? stored.dim : end, is_written_[stored.memory]);
    if (!verdict_) verdict_ << " in " << what << ", row " << row << ", head " << head;
  }

  AssertionResult verdict() {
    for (size_t i = 0; verdict_ && i < before_.size(); ++i) {
      const Array* memory = step_.memories[i];
      for (size_t byte = 0; byte < before_[i].size(); ++byte) {
        if (memory->bytes()[byte] != before_[i][byte] && !is_written_[memory][byte])
          return AssertionFailure() << "byte " << byte << " of buffer " << i << " changed, and must not";
      }
    }
    return verdict_;
  }

 private:
  const StagedStep& step_;
  std::vector<std::vector<std::byte>> before_;
  std::map<const Array*, std::vector<bool>> is_written_;
  AssertionResult verdict_ = ::testing::AssertionSuccess();
};

}  // namespace

std::vector<std::vector<double>> first_results(const Device& device, const StepCase& s, int tokens) {
  StagedStep step(device, s, false);
  for (Tensor* tensor : {&step.args.q, &step.args.k, &step.args.v, &step.args.slots}) {
    if (tensor->dtype != 0) *tensor = tensor->slice(0, 0, tokens);
  }
  step.args.positions = 1000;
  step.run();
  std::vector<std::vector<double>> heads;
  for (int token = 0; token < 30; ++token) {
    heads.push_back(step.q.read(token, 0));
    heads.push_back(step.k.read(token, 0));
  }
  return heads;
}

std::ostream& operator<<(std::ostream& stream, const StepCase& s) {
  return stream << "seed " << s.seed << ": " << s.tokens << " tokens of " << name(s.dtype) << ", "
                << s.q_heads << '+' << s.kv_heads << " heads of " << s.rope.head_dim << ", rotary "
                << s.rope.rotary_dim << " from " << s.rope.rotary_offset << ", V of " << s.v_dim
                << ", format '" << s.format << "'";
}

AssertionResult step_matches_oracle(const Device& device, const StepCase& s) {
  StagedStep got(device, s, false), truth(oracle(), s, true);
  Judge judge(got);
  if (got.run() != 0) return AssertionFailure() << "the fault word is set; " << s;
  truth.run();
  for (int token = 0; token < s.tokens; ++token) {
    for (int head = 0; head < s.q_heads; ++head) {
      const std::vector<double> exact = truth.q.read(token, head);
      judge.expect("q", got.q, token, head, exact,
                   bounds_of(exact, &got.rope, !!s.q_norm, s.factor != Factor::none));
    }
    const int64_t slot = got.slots[token];
    for (int head = 0; head < s.kv_heads; ++head) {
      const auto expect = [&](const char* what, StoredHeads StagedStep::*place, int64_t row, bool is_v) {
        const std::vector<double> exact = (truth.*place).read(row, head);
        judge.expect(what, got.*place, row, head, exact,
                     bounds_of(exact, is_v ? nullptr : &got.rope, !!(is_v ? s.v_norm : s.k_norm), false));
      };
      if (s.write_k) expect("k", &StagedStep::k, token, false);
      if (slot >= 0) expect("K's cache", &StagedStep::k_cache, slot, false);
      if (slot >= 0 && s.v_dim != 0) expect("V's cache", &StagedStep::v_cache, slot, true);
    }
  }
  if (AssertionResult verdict = judge.verdict(); !verdict) return verdict << "; " << s;
  if (device.is_oracle() || s.q_norm || s.k_norm || s.v_norm) return ::testing::AssertionSuccess();
  StagedStep plain(portable(), s, false);
  plain.run();
  return AssertionResult(got.bytes() == plain.bytes()) << "the bits differ from portable's; " << s;
}

AssertionResult moved_keys_match_oracle(const Device& device, const StepCase& s, bool converts) {
  StagedStep got(device, s, false), plain(portable(), s, false), truth(oracle(), s, true);
  // Both start from the same bytes, and the oracle from the keys that those hold.
  plain.run();
  for (size_t i = 0; i < got.memories.size(); ++i) {
    for (int64_t j = 0; j < got.memories[i]->size(); ++j)
      got.memories[i]->set_bits(j, plain.memories[i]->bits(j));
  }
  for (const int64_t slot : got.slots) {
    for (int head = 0; slot >= 0 && head < s.kv_heads; ++head) {
      const std::vector<double> keys = got.k_cache.read(slot, head);
      for (int i = 0; i < std::ssize(keys); ++i) {
        for (int byte = 0; byte < 8; ++byte) {
          truth.k_cache.memory->set_bits(8 * truth.k_cache.value(slot, head, i).index + byte,
                                         std::bit_cast<uint64_t>(keys[i]) >> 8 * byte);
        }
      }
    }
  }

  Judge judge(got);
  RopeOptions other = s.rope;
  other.theta *= 7;
  other.attention_factor = 1.3;
  for (StagedStep* step : {&got, &plain, &truth}) {
    const PagedCache& cache = step->args.cache;
    const Tensor ids = step->ids(), &slots = step->args.slots;
    const uint32_t fault = step->space.run([&](const Backend& on) {
      if (converts) return convert(step->rope, Rope(other), {cache.k, 0, ids, slots, {}, cache.pages}, on);
      shift(step->rope, {cache.k, 0, ids, slots, {}, cache.pages}, on);
    });
    if (fault != 0) return AssertionFailure() << "the fault word is set; " << s;
  }

  StoredHeads keys = got.k_cache;
  keys.given = 1;
  const int begin = s.k_is_slice ? 0 : got.rope.rotary_offset(), end = begin + got.rope.rotary_dim();
  const auto grain = [&](int channel) {
    return keys.scale && channel < keys.dim - keys.tail ? keys.group : 1;
  };
  const int first = begin - begin % grain(begin),
            last = grain(end - 1) == 1 ? end : end + (keys.group - end % keys.group) % keys.group;
  for (const int64_t slot : got.slots) {
    for (int head = 0; slot >= 0 && head < s.kv_heads; ++head) {
      const std::vector<double> exact = truth.k_cache.read(slot, head);
      judge.expect("K's cache", keys, slot, head, exact, bounds_of(exact, &got.rope, false, false), first,
                   last);
    }
  }
  if (AssertionResult verdict = judge.verdict(); !verdict) return verdict << "; " << s;
  return AssertionResult(device.is_oracle() || got.bytes() == plain.bytes())
         << "the bits differ from portable's; " << s;
}

}  // namespace ropekit::test
