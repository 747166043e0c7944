#include "tests/support/decay_case.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/random.hpp"

namespace ropekit::test {
namespace {

constexpr double kGuard = -77;

Array& guarded_rows(Workspace& space, DType dtype, int rows, int64_t length) {
  return space.array_of(dtype, std::vector(rows * (length + 1), kGuard));
}

std::vector<double> without_guards(const Array& array, int64_t length) {
  std::vector<double> values;
  for (int64_t i = 0; i < array.size(); ++i) {
    if (i % (length + 1) < length) {
      values.push_back(array.get(i));
    } else if (array.get(i) != kGuard) {
      ADD_FAILURE() << "the element after row " << i / (length + 1) << " was written";
    }
  }
  return values;
}

bool within(double got, double truth, double bound) {
  return got == truth || std::abs(got - truth) <= bound || (std::isnan(got) && std::isnan(truth));
}

// One head's bucket, by the definition.
struct TrueBucket {
  std::vector<double> scores;
  double bound = 0;

  [[nodiscard]] std::array<double, 4> statistics() const {
    if (scores.empty()) return {NAN, NAN, NAN, NAN};
    double sum = 0, sum_abs = 0, squares = 0, largest = 0;
    for (const double score : scores) {
      sum += score;
      sum_abs += std::abs(score);
      squares += score * score;
      largest = std::max(largest, std::abs(score));
    }
    const auto count = static_cast<double>(scores.size());
    return {sum / count, sum_abs / count, std::sqrt(squares / count), largest};
  }
};

::testing::AssertionResult buckets_match(const Buckets& got, const DecayCase& decay, int64_t size,
                                         const std::vector<double>& truth,
                                         const std::vector<double>& bounds) {
  for (int head = 0; head < decay.q_heads; ++head) {
    std::vector<TrueBucket> buckets;
    for (int64_t n = 0; n < decay.num_keys && !(decay.causal && n > decay.query); ++n) {
      const size_t bucket = std::abs(n - decay.query) / size;
      buckets.resize(std::max(buckets.size(), bucket + 1));
      buckets[bucket].scores.push_back(truth[head * decay.num_keys + n]);
      buckets[bucket].bound = std::max(buckets[bucket].bound, 2 * bounds[head * decay.num_keys + n]);
    }
    if (got.count.size() != buckets.size()) {
      return ::testing::AssertionFailure() << got.count.size() << " buckets, not " << buckets.size();
    }
    for (int64_t b = 0; b < std::ssize(buckets); ++b) {
      if (got.start[b] != static_cast<double>(b * size) ||
          got.count[b] != static_cast<double>(buckets[b].scores.size())) {
        return ::testing::AssertionFailure()
               << "bucket " << b << " has " << got.count[b] << " from " << got.start[b];
      }
      const std::array<double, 4> expected = buckets[b].statistics();
      for (int i = 0; i < 4; ++i) {
        const double value = got.statistics[i][head * buckets.size() + b];
        if (within(value, expected[i], buckets[b].bound)) continue;
        return ::testing::AssertionFailure() << "statistic " << i << " of head " << head << ", bucket " << b
                                             << " is " << value << ", not " << expected[i];
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const DecayCase& decay) {
  return stream << "seed " << decay.seed << ", content " << static_cast<int>(decay.keys) << ", "
                << name(decay.dtype) << ", head_dim " << decay.rope.head_dim << ", rotary_dim "
                << decay.rope.rotary_dim << " from " << decay.rope.rotary_offset << ", pairing "
                << static_cast<int>(decay.rope.pairing) << ", heads " << decay.q_heads << '/'
                << decay.kv_heads << ", " << decay.num_keys << " keys, query at " << decay.query
                << (decay.causal ? ", causal" : "");
}

DecayCase random_decay_case(uint64_t seed) {
  Random random(seed);
  DecayCase decay{.seed = seed};
  // Whole vectors half of the time, since only they take a GPU's wide loads.
  const int unit = random.one_in(2) ? 8 : 1;
  const int most = unit == 8 ? 5 : 40;
  decay.rope.rotary_dim = 2 * unit * static_cast<int>(random.between(1, most));
  decay.rope.rotary_offset = random.one_in(3) ? unit * random.below(most) : 0;
  decay.rope.head_dim =
      decay.rope.rotary_offset + decay.rope.rotary_dim + (random.one_in(2) ? unit * random.below(most) : 0);
  decay.rope.pairing = random.among({Pairing::interleaved, Pairing::split_half});
  decay.rope.attention_factor = random.among({1.0, 1.3});
  decay.keys = random.among({Keys::fixed, Keys::real, Keys::real, Keys::real, Keys::cached});
  decay.num_keys = random.between(1, 24);
  decay.query = random.between(-40, 64);
  decay.causal = random.one_in(4);
  decay.scale = random.among({0.0, 2.5});
  decay.dtype = random.among({DType::f32, DType::f16, DType::bf16});
  if (decay.keys == Keys::fixed) return decay;
  decay.kv_heads = static_cast<int>(random.between(1, 3));
  decay.q_heads = decay.kv_heads * random.among({1, 1, 2, 3, 4, 7});
  decay.layout =
      random.among({KeyLayout::token_major, KeyLayout::head_major, KeyLayout::padded, KeyLayout::reversed});
  return decay;
}

StagedDecay::StagedDecay(const Device& device, const DecayCase& decay)
    : rope(decay.rope),
      space(device),
      options{.num_keys = decay.num_keys,
              .query_position = decay.query,
              .causal = decay.causal,
              .rotated = decay.keys == Keys::cached,
              .scale = decay.scale},
      case_(decay),
      backend_(device.backend) {
  Random random(decay.seed);
  const int dim = rope.head_dim();
  const auto fill = [&](Array& array, int64_t first) {
    for (int i = 0; i < dim; ++i)
      array.set(first + i, decay.every_value.value_or(decay.magnitude * random.real()));
  };
  const bool real = decay.keys >= Keys::real;
  if (decay.keys != Keys::ones && decay.keys != Keys::only_k) {
    q_ = &space.array(decay.dtype, decay.q_heads * dim);
    for (int head = 0; head < decay.q_heads; ++head) fill(*q_, head * dim);
    options.q = real ? q_->view({decay.q_heads, dim}) : q_->list();
  }
  if (decay.keys == Keys::ones || decay.keys == Keys::only_q) return;

  const int64_t keys = real ? decay.num_keys : 1;
  const int64_t head = dim + (decay.layout == KeyLayout::padded ? 1 : 0);
  k_ = &space.array(decay.dtype, keys * decay.kv_heads * head);
  if (real) {
    head_stride_ = decay.layout == KeyLayout::head_major ? keys * head : head;
    key_stride_ = decay.layout == KeyLayout::head_major ? head : decay.kv_heads * head;
  }
  if (decay.layout == KeyLayout::reversed) {
    first_key_ = (keys - 1) * key_stride_;
    key_stride_ = -key_stride_;
  }
  for (int64_t i = 0; i < keys * decay.kv_heads; ++i)
    fill(*k_, key_index(i % keys, static_cast<int>(i / keys)));
  options.k =
      real ? k_->view({keys, decay.kv_heads, dim}, {key_stride_, head_stride_, 1}, first_key_) : k_->list();
}

int64_t StagedDecay::key_index(int64_t key, int kv_head) const {
  return first_key_ + key * key_stride_ + kv_head * head_stride_;
}

void StagedDecay::set_key(int64_t key, int kv_head, int channel, double value) {
  k_->set(key_index(key, kv_head) + channel, value);
}

std::vector<double> StagedDecay::scores(DType dtype) {
  const Array& out = guarded_rows(space, dtype, case_.q_heads, case_.num_keys);
  space.run([&](const Backend& on) {
    ropekit::scores(rope, {options, out.view({case_.q_heads, case_.num_keys + 1})}, on);
  });
  return without_guards(out, case_.num_keys);
}

Buckets StagedDecay::buckets(int64_t bucket_size) {
  BucketsArgs args{.options = options, .bucket_size = bucket_size};
  const auto [count, scratch_bytes] = buckets_size(rope, args, backend_);
  if (scratch_bytes != 0)
    args.scratch = space.array(DType::i64, static_cast<int64_t>(scratch_bytes / 8)).list().data;
  args.scratch_bytes = scratch_bytes;
  const Array& starts = guarded_rows(space, DType::i64, 1, count);
  const Array& counts = guarded_rows(space, DType::i64, 1, count);
  args.start = starts.list();
  args.count = counts.list();
  std::vector<const Array*> statistics;
  for (Tensor* output : {&args.mean, &args.mean_abs, &args.rms, &args.max_abs}) {
    statistics.push_back(&guarded_rows(space, DType::f32, case_.q_heads, count));
    *output = statistics.back()->view({case_.q_heads, count + 1});
  }
  space.run([&](const Backend& on) { ropekit::buckets(rope, args, on); });
  Buckets result{without_guards(starts, count), without_guards(counts, count), {}};
  for (int i = 0; i < 4; ++i) result.statistics[i] = without_guards(*statistics[i], count);
  return result;
}

double StagedDecay::bound(int head, int64_t key) const {
  const int dim = rope.head_dim(), pairs = rope.rotary_dim() / 2, offset = case_.rope.rotary_offset;
  const int64_t first = key_index(key, head / (case_.q_heads / case_.kv_heads));
  const auto q = [&](int i) { return q_ != nullptr ? q_->get(head * dim + i) : 1; };
  const auto k = [&](int i) { return k_ != nullptr ? k_->get(first + i) : 1; };
  const double factor = std::pow(rope.attention_factor(), options.rotated ? 1 : 2);
  const bool interleaved = case_.rope.pairing == Pairing::interleaved;
  double sum = 0;
  for (int i = 0; i < pairs; ++i) {
    const int x = offset + (interleaved ? 2 * i : i), y = x + (interleaved ? 1 : pairs);
    sum += factor * std::hypot(q(x), q(y)) * std::hypot(k(x), k(y));
  }
  for (int i = 0; i < dim; ++i) sum += i < offset || i >= offset + 2 * pairs ? std::abs(q(i) * k(i)) : 0;
  return 1e-6 * (case_.scale != 0 ? case_.scale : 1 / std::sqrt(dim)) * sum * std::max(1.0, pairs / 32.0);
}

::testing::AssertionResult matches_oracle(const Device& device, const DecayCase& decay,
                                          std::initializer_list<int64_t> bucket_sizes) {
  const std::vector<double> truth = StagedDecay(oracle(), decay).scores(DType::f64);
  StagedDecay staged(device, decay);
  const std::vector<double> got = staged.scores();
  std::vector<double> bounds;
  for (int64_t i = 0; i < std::ssize(truth); ++i) {
    const auto head = static_cast<int>(i / decay.num_keys);
    bounds.push_back(i > 0 && decay.keys < Keys::real ? bounds[0] : staged.bound(head, i % decay.num_keys));
    if (within(got[i], truth[i], bounds[i])) continue;
    return ::testing::AssertionFailure()
           << "head " << head << " scores key " << i % decay.num_keys << " at " << got[i] << ", not "
           << truth[i] << " +- " << bounds[i] << ": " << decay;
  }
  for (const int64_t size : bucket_sizes) {
    auto result = buckets_match(staged.buckets(size), decay, size, truth, bounds);
    if (!result) return result << ", with buckets of " << size << ": " << decay;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace ropekit::test
