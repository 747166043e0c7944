// Rotating Q and K. ropekit/c/rotate.h describes the fields.
#pragma once

#include <cstdint>
#include <optional>

#include "ropekit/c/rotate.h"
#include "ropekit/cpp/backend.hpp"
#include "ropekit/cpp/norm.hpp"
#include "ropekit/cpp/pages.hpp"
#include "ropekit/cpp/rope.hpp"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit {

// Says where each token stands. The first token's position, or a tensor of ids, converts to it implicitly.
struct Positions : ropekit_positions {
  Positions(int64_t first = 0) : ropekit_positions{first, {}, {}, {}} {}
  Positions(const Tensor& per_token) : ropekit_positions{0, per_token, {}, {}} {}

  // Each sequence of the batch counts up from its own offset.
  static Positions per_sequence(const Tensor& first_positions) { return ragged({}, first_positions); }

  // Flat tokens are cut into sequences at `boundaries`. Each counts up from its own offset, or from zero.
  static Positions ragged(const Tensor& boundaries, const Tensor& first_positions = {}) {
    Positions positions;
    positions.cu_seqlens = boundaries;
    positions.offsets = first_positions;
    return positions;
  }
};

struct RotateArgs {
  Tensor q{};
  Tensor k{};
  Positions positions{};
  Tensor q_out{};
  Tensor k_out{};
  Tensor table{};
  std::optional<RmsNorm> q_norm{};
  std::optional<RmsNorm> k_norm{};
  bool inverse = false;
  Tensor cos{};
  Tensor sin{};
  std::optional<LayerNorm> q_layer_norm{};  // In place of `q_norm`.
  std::optional<LayerNorm> k_layer_norm{};
  Tensor q_out_scale{};
  Tensor k_out_scale{};
};

namespace detail {

// The C API's struct, with the structs that it points to.
class RawRotateArgs {
 public:
  explicit RawRotateArgs(const RotateArgs& args)
      : q_(args.q_norm, args.q_layer_norm),
        k_(args.k_norm, args.k_layer_norm),
        raw_{sizeof raw_, args.q,      args.k,           args.positions,  args.q_out, args.k_out,
             args.table,  q_.norm,     k_.norm,          args.inverse,    args.cos,   args.sin,
             &q_.options, &k_.options, args.q_out_scale, args.k_out_scale} {}
  RawRotateArgs(const RawRotateArgs&) = delete;
  RawRotateArgs& operator=(const RawRotateArgs&) = delete;

  [[nodiscard]] const ropekit_rotate_args* get() const { return &raw_; }

 private:
  RawNorm q_;
  RawNorm k_;
  ropekit_rotate_args raw_;
};

}  // namespace detail

inline void rotate(const Rope& rope, const RotateArgs& args, const Backend& backend) {
  detail::call(ropekit_rotate, rope.get(), detail::RawRotateArgs(args).get(), backend.get());
}

struct ShiftArgs {
  Tensor k{};
  int64_t delta = 0;
  Tensor deltas{};
  Tensor slots{};
  Tensor token_scales{};
  std::optional<Pages> pages{};
};

inline void shift(const Rope& rope, const ShiftArgs& args, const Backend& backend) {
  const detail::RawPages pages(args.pages);
  const ropekit_shift_args raw{sizeof raw,        args.k,     args.delta, args.deltas, args.slots,
                               args.token_scales, pages.get()};
  detail::call(ropekit_shift, rope.get(), &raw, backend.get());
}

struct ConvertArgs {
  Tensor k{};
  int64_t start = 0;
  Tensor positions{};
  Tensor slots{};
  Tensor token_scales{};
  std::optional<Pages> pages{};
};

inline void convert(const Rope& from, const Rope& to, const ConvertArgs& args, const Backend& backend) {
  const detail::RawPages pages(args.pages);
  const ropekit_convert_args raw{sizeof raw, to.get(),          args.k,     args.start, args.positions,
                                 args.slots, args.token_scales, pages.get()};
  detail::call(ropekit_convert, from.get(), &raw, backend.get());
}

struct WriteTableArgs {
  Tensor table{};
  int64_t start = 0;
};

inline void write_table(const Rope& rope, const WriteTableArgs& args, const Backend& backend) {
  const ropekit_write_table_args raw{sizeof raw, args.table, args.start};
  detail::call(ropekit_write_table, rope.get(), &raw, backend.get());
}

struct PermuteArgs {
  Tensor input{};
  Pairing to = Pairing::unset;
  int axis = -1;
  Tensor output{};
};

inline void permute(const Rope& rope, const PermuteArgs& args, const Backend& backend) {
  const ropekit_permute_args raw{sizeof raw, args.input, static_cast<ropekit_pairing>(args.to), args.axis,
                                 args.output};
  detail::call(ropekit_permute, rope.get(), &raw, backend.get());
}

}  // namespace ropekit
