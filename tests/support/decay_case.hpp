// One query and its keys, described by value, so that they can be scored on any device.
#pragma once

#include <array>
#include <optional>

#include "tests/support/device.hpp"

namespace ropekit::test {

enum class Keys { ones, only_q, only_k, fixed, real, cached };

// `padded` leaves an element after each head, which rules out wide loads.
enum class KeyLayout { token_major, head_major, padded, reversed };

struct DecayCase {
  RopeOptions rope{.head_dim = 128, .pairing = Pairing::split_half, .theta = 1e4};
  Keys keys = Keys::ones;
  int64_t num_keys = 0;
  int64_t query = 0;
  bool causal = false;
  double scale = 0;
  DType dtype = DType::f32;
  int q_heads = 1;
  int kv_heads = 1;
  KeyLayout layout = KeyLayout::token_major;
  std::optional<double> every_value{};  // Random values without one.
  double magnitude = 1;
  uint64_t seed = 1;
};

std::ostream& operator<<(std::ostream& stream, const DecayCase& decay);

// Any head, grouping, layout and dtype, with a few keys.
DecayCase random_decay_case(uint64_t seed);

struct Buckets {
  std::vector<double> start;
  std::vector<double> count;
  std::array<std::vector<double>, 4> statistics;  // Mean, mean_abs, rms and max_abs, each [q_heads, buckets].
};

// The case's arrays on one device. Each output row ends in a guard, and a call that changes one fails the
// test.
class StagedDecay {
 public:
  StagedDecay(const Device& device, const DecayCase& decay);

  // [q_heads, num_keys], rounded to the dtype.
  std::vector<double> scores(DType dtype = DType::f32);
  Buckets buckets(int64_t bucket_size);

  // The documented bound on the error of one score.
  [[nodiscard]] double bound(int head, int64_t key) const;

  void set_key(int64_t key, int kv_head, int channel, double value);

  const Rope rope;
  Workspace space;
  ScoreOptions options;

 private:
  [[nodiscard]] int64_t key_index(int64_t key, int kv_head) const;

  DecayCase case_;
  Backend backend_;
  Array* q_ = nullptr;
  Array* k_ = nullptr;
  int64_t first_key_ = 0;
  int64_t key_stride_ = 0;
  int64_t head_stride_ = 0;
};

// Succeeds if the scores, and the buckets of each size, are within the bound of the oracle's unrounded
// scores.
::testing::AssertionResult matches_oracle(const Device& device, const DecayCase& decay,
                                          std::initializer_list<int64_t> bucket_sizes);

}  // namespace ropekit::test
