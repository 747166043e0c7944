// Checked calls, as the back ends receive them. Strides count bytes, and are zero on an axis of one entry.
#pragma once

#include <cstdint>

#include "ropekit/cpp/tensor.hpp"
#include "ropekit/detail/dtypes.hpp"
#include "ropekit/detail/phase.hpp"
#include "ropekit/detail/rotate/token_scale.hpp"

struct ropekit_rope;

namespace ropekit::detail {

// A view of [batch, seq, heads], where each head is contiguous. In a cache, the first two axes are the block
// and the row within it.
struct Heads {
  char* data;
  int64_t batch_stride;
  int64_t seq_stride;
  int64_t head_stride;

  [[nodiscard]] ROPEKIT_HD char* at(int64_t batch, int64_t seq, int64_t head = 0) const {
    return data + (batch * batch_stride + seq * seq_stride + head * head_stride);
  }
};

// A view of i32 or i64 values, shaped [axes, batch, seq]. A plain list uses only the last axis.
struct Indices {
  const char* data;
  int64_t axis_stride;
  int64_t batch_stride;
  int64_t seq_stride;
  bool wide;                // The values have 64 bits.
  bool fractional = false;  // They are f32 or f64 positions, which only `entry` can read.

  [[nodiscard]] ROPEKIT_HD bool given() const { return data != nullptr; }
  [[nodiscard]] ROPEKIT_HD const char* entry(int axis, int64_t batch, int64_t seq) const {
    return data + (axis * axis_stride + batch * batch_stride + seq * seq_stride);
  }
  [[nodiscard]] ROPEKIT_HD int64_t at(int axis, int64_t batch, int64_t seq) const {
    const char* value = entry(axis, batch, seq);
    return wide ? *reinterpret_cast<const int64_t*>(value) : *reinterpret_cast<const int32_t*>(value);
  }
  ROPEKIT_HD int64_t operator[](int64_t i) const { return at(0, 0, i); }
};

struct PositionSource {
  int64_t start;
  Indices ids;
  Indices offsets;
  Indices cu_seqlens;
  int64_t sequences;         // The number that `cu_seqlens` describes.
  int32_t axes;              // The rows of `ids`: one for each of the Rope's axes, or one for all.
  int64_t last = INT64_MAX;  // A later position, on any axis, is past the lengths at which the Rope is valid.
};

// A packed table, shaped [rows, rotary_dim]. A row holds its cosines, and then its sines.
struct Table {
  char* data;
  int64_t rows;
  int64_t row_stride;
  DType dtype;
};

// A table's cosines or its sines, shaped [rows, heads, pairs].
struct TableHalf {
  const char* data;
  int64_t row_stride;
  int64_t head_stride;
  int64_t pair_stride;

  [[nodiscard]] ROPEKIT_HD const char* at(int64_t row, int64_t head, int64_t pair) const {
    return data + (row * row_stride + head * head_stride + pair * pair_stride);
  }
};

// The caller's own angles, from either form of table. Positions index its rows.
struct AngleTable {
  TableHalf cos;
  TableHalf sin;
  int64_t rows;
  DType dtype;

  [[nodiscard]] ROPEKIT_HD bool given() const { return cos.data != nullptr; }
  [[nodiscard]] ROPEKIT_HD bool per_head() const { return cos.head_stride != 0 || sin.head_stride != 0; }
};

enum class NormOrder : int32_t { none, before_rotation, after_rotation };

// Channel i's gain is `weight_offset + weight[i]`, or just the offset with no weight.
struct Norm {
  const void* weight;
  float weight_offset;
  float eps;
  NormOrder order;
  bool f32_weight;
  // These three come only before the rotation, and `across_heads` only alone.
  bool across_heads = false;  // One statistic serves a token, and `weight` runs over all its heads.
  bool centered = false;      // It is a layer norm, which subtracts the mean.
  bool f32_bias = false;
  const void* bias = nullptr;
};

// Where an operand's results go, and in which format. A null `data` means that they do not go here.
struct Output : Heads {
  DType dtype;
  // A result is divided by its head's scale before it is rounded to FP8. Null stands for 1, or for the
  // operand's token scales.
  const char* scale;
  int64_t scale_stride;

  [[nodiscard]] ROPEKIT_HD float scale_of(int64_t head) const {
    return scale == nullptr ? 1 : *reinterpret_cast<const float*>(scale + head * scale_stride);
  }
};

// Which channels share a scale that the call works out, and by what rule. ropekit_head_format describes the
// fields. The default is that of token scales.
struct Grouping {
  int32_t size = 0;  // Zero for one f32 scale for each head, which is then of one-byte codes.
  int32_t tail = 0;
  DType scale_dtype = DType::f32;
  float smallest_scale = kSmallestTokenScale;
  bool power_of_two = false;
  bool swizzled = false;
};

// Q, K or V, with all that a call does to it: load, norm, rotate and store. An absent one has no heads. V
// does not rotate, and has no `out`. Nor has a K that goes only to its cache.
struct Operand {
  Heads in;
  int32_t heads;
  int32_t dim;
  Norm norm;
  Output out;
  Output cache;
  // The next three describe `encoded()`. In a shift that is `in` too, and the scales are read first.
  Heads token_scales{};  // The first of the scales that the call works out for each row and head.
  Grouping groups{};
  int64_t channel_stride = 0;  // Zero if a head's channels are neighbours.
  int32_t first_channel = 0;   // Its place in the Rope's head, of which a K may be only a part.

  [[nodiscard]] ROPEKIT_HD bool in_place() const { return in.data == out.data; }
  [[nodiscard]] ROPEKIT_HD const Output& encoded() const { return cache.data != nullptr ? cache : out; }
  [[nodiscard]] ROPEKIT_HD int coded_channels() const { return dim - groups.tail; }
};

struct Paging {
  Indices slots;
  int64_t count;  // Tokens from here on are padding.
  int64_t block_size;
  int64_t capacity;  // In slots.
};

enum class Operation : uint8_t {
  rotate,
  rotate_and_cache,
  shift,        // Keys that are already rotated are turned further, in place.
  shift_slots,  // The same, where token t is slot `paging.slots[t]` of `k`.
};

// One call of rotate, rotate_and_cache, shift or convert. Flat tokens count as a batch of one.
struct RotateProblem {
  Operation operation;
  DType dtype;  // That of every input.
  int64_t batch;
  int64_t seq;
  Operand q;
  Operand k;
  Operand v;
  PositionSource positions;
  AngleTable table;
  bool inverse;
  Paging paging;
  Heads q_factor{};  // An f32 for each token and head, which multiplies Q last.
  // If a shift converts keys to this Rope, its Spec is the difference of the two.
  const ropekit_rope* converts_to = nullptr;

  [[nodiscard]] ROPEKIT_HD int64_t tokens() const { return batch * seq; }
  [[nodiscard]] ROPEKIT_HD bool shifts() const {
    switch (operation) {
      case Operation::rotate:
      case Operation::rotate_and_cache: return false;
      case Operation::shift:
      case Operation::shift_slots: return true;
    }
    unreachable();
  }
  // Deltas stand in for positions. They do not count up, and a token at zero is left alone.
  [[nodiscard]] ROPEKIT_HD bool takes_deltas() const { return shifts() && converts_to == nullptr; }
  [[nodiscard]] ROPEKIT_HD bool caches() const {
    switch (operation) {
      case Operation::rotate_and_cache: return true;
      case Operation::rotate:
      case Operation::shift:
      case Operation::shift_slots: return false;
    }
    unreachable();
  }
  [[nodiscard]] ROPEKIT_HD bool normalizes() const {
    return q.norm.order != NormOrder::none || k.norm.order != NormOrder::none;
  }
  // The factors that multiply each cosine and each sine.
  [[nodiscard]] ROPEKIT_HD Angle gain(float attention_factor) const {
    const float factor = takes_deltas() || table.given() ? 1.0F : attention_factor;
    return {factor, inverse ? -factor : factor};
  }
};

// The gradient of a norm's weight or bias: f32, or f64 in the oracle. `data` is null if it is not wanted.
struct ChannelGradient {
  char* data;
  DType dtype;
};

struct OperandGradients {
  Heads of_output;
  Heads of_input;
  ChannelGradient of_weight;
  ChannelGradient of_bias;
};

// The backward pass of a `rotate`, whose outputs do not matter here. It may have no tokens.
struct BackwardProblem {
  RotateProblem forward;
  OperandGradients q;
  OperandGradients k;
  void* scratch;
};

struct TableProblem {
  Table table;
  int64_t start;
};

// A line is one head's channels, at one index of each other axis.
struct PermuteProblem {
  struct Side {
    char* data;
    int64_t line_strides[ROPEKIT_MAX_RANK];
    int64_t channel_stride;
  };
  Side in;
  Side out;
  int64_t lines[ROPEKIT_MAX_RANK];
  int32_t element_size;
  bool to_interleaved;

  [[nodiscard]] ROPEKIT_HD int64_t line_count() const { return lines[0] * lines[1] * lines[2] * lines[3]; }
};

}  // namespace ropekit::detail
