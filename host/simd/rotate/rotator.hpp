#pragma once

#include "host/simd/rotate/loops.hpp"

namespace ropekit::detail::simd {

// A token's position on each axis. `fraction` is as in FixedPosition, and is only set for fractional ids.
struct Position {
  TokenPosition whole;
  uint64_t fraction[ROPEKIT_MAX_AXES];
};

inline constexpr int kMostTileTokens = 64;

// The steps of a rotation, bound to one problem and target.
class Rotator {
 public:
  Rotator(const Spec& spec, const RotateProblem& problem, ropekit_simd simd);
  Rotator(const Rotator&) = delete;
  Rotator& operator=(const Rotator&) = delete;
  ~Rotator();

  [[nodiscard]] Position locate(int64_t batch, int64_t seq) const {
    if (problem_.positions.ids.fractional) return locate_fractional(batch, seq);
    Position position{};
    find_position(problem_, batch, seq, position.whole);
    return position;
  }

  // Writes a token's cosines and sines, from its position or the caller's table. Only a table for each head
  // makes `head` matter.
  void write_angles(const Position& position, int head, float* angles) const;

  // Puts them as `rotate` reads them, in a row of `arranged_size` floats.
  void arrange(const float* angles, float* arranged) const { loops_.arrange(angles, arranged, spec_.pairs); }
  [[nodiscard]] int arranged_size() const { return loops_.arranged_floats; }

  // Writes such a row for each of `count` tokens from this one on, up to kMostTileTokens. They follow one
  // another in a sequence, or in the batch if sequences have one token. It stops before a key that a shift
  // leaves alone, and returns the number of rows.
  int write_arranged_angles(int64_t batch, int64_t seq, int count, float* arranged) const;

  [[nodiscard]] HeadRun heads_of_token(const Operand& operand, int64_t batch, int64_t seq,
                                       const float* angles) const;

  // From a head to the one to prefetch, in a view of the operand's shape.
  [[nodiscard]] int64_t bytes_ahead(const Operand& operand, const Heads& view) const;

  // Also copies the channels that pass through to a separate output.
  void rotate(const HeadRun& run, const Rounds& rounds = {}) const;

 private:
  [[nodiscard]] bool streams(const Operand& operand) const;
  [[nodiscard]] Position locate_fractional(int64_t batch, int64_t seq) const;
  void write_fractional_angles(const Position& position, float* angles) const;
  void read_table(const TokenPosition& position, int head, float* angles) const;

  const Spec& spec_;
  const RotateProblem& problem_;
  RotationLoops loops_;
  ElementLoops table_loops_{};
  Angle gain_;
  int64_t tokens_ahead_;
  Into prefetch_into_;
  bool may_stream_;
};

// The Rope as it is for keys that are only a part of its head.
Spec spec_of_part(const Spec& spec, const Operand& keys);

// The bytes of Q, K and V in one token.
int64_t token_bytes(const RotateProblem& problem);

// Tokens [begin, end) of a problem with a norm, a cache, an FP8 output or a table for each head.
void run_fused(const Spec& spec, const RotateProblem& problem, ropekit_simd simd, int64_t begin, int64_t end);

}  // namespace ropekit::detail::simd
