// The token kernel's parameters: the problem, with short strides and all that is uniform already decided.
#pragma once

#include <cstring>
#include <type_traits>

#include "kernels/divisor.hpp"
#include "kernels/rotate/angle_source.hpp"
#include "kernels/rotate/token/plan.hpp"

namespace ropekit::detail::gpu {

// `Heads`, addressed by a flat index: a token's, or a slot. The strides within a sequence or a page have 32
// bits, so that those terms of an address take one instruction each.
struct FlatHeads {
  char* data;
  int64_t jump;  // What each new sequence or page adds to the address, beyond `stride`.
  int32_t stride;
  int32_t head_stride;
};

// A list of i32 or i64.
struct ShortList {
  const char* data;
  int32_t stride;
  int32_t wide;
};

// A position is `start + id`, and may count up along a sequence too. Offsets are ids that do not change along
// one.
struct PositionParams {
  int64_t start;
  FlatHeads ids;  // The axis takes the head's place.
  int32_t counts_up;
  int32_t last_axis;
  int64_t first;  // A position outside `first` to `last` is a fault.
  int64_t last;
  ShortList cu_seqlens;
  int32_t sequences;
};

// A layer norm takes the mean off f32 values twice. The sum of close 16-bit values is exact, so once will do.
ROPEKIT_HD constexpr int centering_passes(int element_size) { return element_size == 4 ? 2 : 1; }

struct NormParams {
  Norm norm;
  float one_over_channels;  // Of those that one statistic covers.
  // A layer norm's channels over the least power of two that is not below them, and 1 over that power.
  float centering;
  float one_over_power;
};

// A thread's first vector starts at channel `offset + rank * width`, and its second `gap` channels later.
struct alignas(8) ChannelSpan {
  int32_t offset;
  int32_t gap;
};

// A team's first `rotating_ranks` threads hold the rotary slice, and those up to `ranks` the plain channels.
struct OperandParams {
  FlatHeads in;
  uint32_t needs;
  int32_t ranks;
  int32_t
      head_of_warp_0;  // The head that a token's first warp would start at, if it belonged to this operand.
  int32_t heads;
  FlatHeads out;
  int32_t rotating_ranks;
  DType cache_dtype;
  ChannelSpan rotary;
  ChannelSpan plain;
  FlatHeads cache;   // Its first two axes are a slot's page, and its row there.
  FlatHeads scales;  // Given scales have only a head axis, and token scales have the axes of `cache`.
  NormParams norm;
};

// A group is covered by `ranks` neighbouring threads, and by both of their vectors if it `is_joined`.
struct GroupParams {
  FlatHeads scales;  // They have the axes of the cache.
  Grouping rule;
  LargestCode largest_code;
  int32_t is_joined;
  int32_t ranks;
  int32_t idle_mask;      // A thread stores its scale if its rank has none of these bits.
  int32_t channel_shift;  // This takes a channel to its group.
  // If it is not 0, the plain channels are shared out as if they were more rotary slices, so that they form
  // groups in the same way. A rank's channel then grows by its bits under this mask.
  uint32_t slice_mask;
  // A group's scale is `step` bytes after the last one's. Swizzled scales also jump at each quarter, which is
  // `group * quarter_of_group >> 16`, and the bits of a slot under `row_mask` count bytes and not rows.
  int32_t step;
  int32_t quarter_of_group;
  int32_t quarter_jump;
  int32_t row_mask;
};

// What an operand adds in an instance that has any of kWithMoreParams.
struct MoreOperandParams : OperandParams {
  ShortDivisor by_pieces;
  int32_t first_warp;
  int32_t rotary_piece;
  int32_t channel_stride;  // In a converted cache.
  int32_t by_elements;     // That one cannot take vectors.
  FlatHeads factors;
  GroupParams groups;
};

struct CallParams {
  WarpLayout layout;
  uint32_t team_of_lane;  // A thread's team is `lane * team_of_lane >> 16`.
  uint32_t needs;
  int32_t tokens;
  ShortDivisor by_seq;
  int32_t pairs;
  PairRuns pair_runs;
  PositionParams positions;
  AngleSource angles;
  ShortList slots;
  int32_t slot_count;  // Tokens from here on are padding.
  uint32_t slot_capacity;
  ShortDivisor by_page_size;
  int32_t dependent_launch;
  uint32_t block_threads;
  uint32_t* fault;
};

CallParams call_params(const RotationCall& call, const TokenPlan& plan);
OperandParams operand_params(const RotationCall& call, const TokenPlan& plan, int which);
MoreOperandParams more_operand_params(const RotationCall& call, const TokenPlan& plan, int which);

// A launch carries only what its instance can use, since at decode its size counts. That includes the Rope,
// so that it has no state on the device.
template <Features kFeatures>
struct TokenParams : CallParams {
  static constexpr int kOperands = (kFeatures & kCache) != 0 ? 3 : 2;
  static constexpr int kPairs = (kFeatures & kManyPairs) != 0 ? kMaxPairs : kFewPairs;
  static constexpr bool kHasMore = (kFeatures & kWithMoreParams) != 0;

  TokenParams(const RotationCall& call, const TokenPlan& plan) : CallParams(call_params(call, plan)) {
    for (int i = 0; i < kOperands; ++i) {
      if constexpr (kHasMore) {
        operands[i] = more_operand_params(call, plan, i);
      } else {
        operands[i] = operand_params(call, plan, i);
      }
    }
    std::memcpy(step, call.spec.step, sizeof step);
    std::memcpy(axis, call.spec.axis, sizeof axis);
    std::memcpy(whole_turns, call.spec.whole_turns, sizeof whole_turns);
  }

  std::conditional_t<kHasMore, MoreOperandParams, OperandParams> operands[kOperands];
  alignas(16) uint64_t step[kPairs];
  uint8_t axis[kPairs];
  int16_t whole_turns[(kFeatures & kFractions) != 0 ? kPairs : 1];
};

}  // namespace ropekit::detail::gpu
