// The entry points that move cached keys: shift, to other positions, and convert, to another Rope.
#include <algorithm>
#include <utility>

#include "host/api/check/cache.hpp"
#include "host/api/check/index.hpp"
#include "host/api/check/length.hpp"
#include "host/api/check/output.hpp"
#include "host/api/check/overlap.hpp"
#include "host/api/check/slots.hpp"
#include "host/api/dispatch.hpp"

namespace ropekit::detail {
namespace {

// Narrows grouped keys to the groups that hold rotary channels, so that the others keep their bits. If only
// the tail rotates, what is left is plain bf16.
void narrow_to_rotary_groups(Operand& k, const Spec& spec) {
  const int size = k.groups.size, coded = k.coded_channels();
  const int begin = spec.rotary_offset - k.first_channel, end = begin + 2 * spec.pairs;
  const int first = std::min(begin / size * size, coded);
  const int last = end > coded ? k.dim : static_cast<int>(ceil_div(end, size)) * size;
  k.cache.data += bytes_of(first, k.cache.dtype);
  k.token_scales.data += first / size * size_of(k.groups.scale_dtype);
  k.groups.tail = std::max(last - coded, 0);
  k.first_channel += first;
  k.dim = last - first;
  if (first != coded) return;
  k.cache.dtype = DType::bf16;
  k.token_scales = {};
  k.groups = {};
}

// Rotated keys, which are activations, a cache or pages, and the positions or deltas that go with them.
class CheckedKeys {
 public:
  template <class Args>
  CheckedKeys(const Args& args, const Argument& ids, int64_t start, const Spec& spec, const Target& target)
      : k_(args.k, "k",
           args.pages != nullptr ? kPageDTypes : target.with_f64(kFloats | kFp8 | only(DType::i8))),
        token_scales_(args.token_scales, "token_scales", only(DType::f32)),
        slots_(args.slots, "slots", kIntegers) {
    k_.require();
    Tokens tokens = args.pages != nullptr ? find_in_pages(args.pages, spec) : find_in_view(args.k, spec);
    if (slots_) {
      if (args.pages == nullptr) k_.require_rank(4, 4, "[blocks, block_size, heads, dim]");
      problem.paging = checked_paging(slots_, tokens.batch, tokens.seq);
      tokens = slots_.rank() == 1 ? Tokens{1, slots_.shape(0), true}
                                  : Tokens{slots_.shape(0), slots_.shape(1), false};
    }
    if (tokens.batch * tokens.seq > kMaxTokens)
      refuse(slots_ ? slots_ : k_, ", but the limit is 2^31 tokens");
    problem.operation = slots_ ? Operation::shift_slots : Operation::shift;
    problem.dtype = problem.k.out.dtype;
    problem.batch = tokens.batch;
    problem.seq = tokens.seq;
    problem.positions = checked_ids(ids, start, tokens, slots_ ? -1 : problem.k.heads, spec);
    const Argument fault(target.fault, "fault", kIntegers);
    check_disjoint({&k_, &token_scales_, &fault}, {&ids, &slots_});
  }

  RotateProblem problem{};

 private:
  // Each of these two sets the problem's K, and returns the tokens that the keys hold.
  Tokens find_in_view(const ropekit_tensor& given, const Spec& spec) {
    const Activation keys(given, "k", kAnyDType, k_dim_of(given, spec), kRopeHeads, given.rank == 4);
    problem.k = keys.in_place();
    problem.k.first_channel = first_channel_of(keys.dim, spec);
    problem.k.channel_stride = channel_stride_of(keys);
    if (token_scales_) {
      problem.k.token_scales = checked_token_scales(token_scales_, keys, keys.tokens, keys.heads);
    } else if (keys.dtype() == DType::i8) {
      refuse("token_scales is required, since k is i8");
    }
    return keys.tokens;
  }

  Tokens find_in_pages(const ropekit_pages* given, const Spec& spec) {
    if (token_scales_) refuse("token_scales is given, but the pages hold their own scales");
    const PageLayout pages(given, spec.head_dim, DType{});
    Operand& k = problem.k = pages.k_in(k_);
    k.first_channel = first_channel_of(checked_k_dim(k.dim, spec), spec);
    if (k_.empty()) k.heads = 0;
    if (k.token_scales.data != nullptr) narrow_to_rotary_groups(k, spec);
    k.out = std::exchange(k.cache, {});
    k.in = static_cast<const Heads&>(k.out);
    return {k_.shape(0), pages.block_size(), false};
  }

  Argument k_;
  Argument token_scales_;
  Argument slots_;
};

void shift(const ropekit_rope& rope, const ropekit_shift_args& args, const Target& target) {
  const CheckedKeys keys(args, Argument(args.deltas, "deltas", kIntegers), args.delta, rope.spec, target);
  limit_deltas(keys.problem, last_position(rope), target.on_cpu());
  check_and_dispatch(rope, rope.spec, keys.problem, target);
}

// The rotation that takes keys from one Rope's angles to another's. Steps are integers, so it is exact.
Spec difference(const ropekit_rope& from, const ropekit_rope& to) {
  const auto require_same = [](const char* what, int64_t old_value, int64_t new_value) {
    if (old_value == new_value) return;
    refuse("the two Ropes must turn the same channels, but their ", what, " is ", old_value, " and ",
           new_value);
  };
  require_same("head_dim", from.spec.head_dim, to.spec.head_dim);
  require_same("rotary_dim", 2 * from.spec.pairs, 2 * to.spec.pairs);
  require_same("rotary_offset", from.spec.rotary_offset, to.spec.rotary_offset);
  if (from.spec.interleaved != to.spec.interleaved || from.pair_axis != to.pair_axis)
    refuse("the two Ropes must have the same ", from.pair_axis == to.pair_axis ? "pairing" : "pair_axis");
  Spec spec = to.spec;
  for (int i = 0; i < spec.pairs; ++i) spec.step[i] -= from.spec.step[i];
  spec.attention_factor = static_cast<float>(to.attention_factor / from.attention_factor);
  return spec;
}

void convert(const ropekit_rope& rope, const ropekit_convert_args& args, const Target& target) {
  const ropekit_rope& to = required(args.to, "to");
  const Spec spec = difference(rope, to);
  CheckedKeys keys(args, Argument(args.positions, "positions", kIntegers), args.start, spec, target);
  const bool names_each_block =
      keys.problem.batch <= 1 ? args.positions.dtype != 0 : keys.problem.positions.ids.batch_stride != 0;
  if (args.pages != nullptr && args.slots.dtype == 0 && !names_each_block)
    refuse("a cache's blocks are in no order; give slots, or [blocks, block_size] positions");
  keys.problem.converts_to = &to;
  limit_positions(keys.problem, std::min(last_position(rope), last_position(to)));
  check_and_dispatch(rope, spec, keys.problem, target);
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_shift(const ropekit_rope* rope, const ropekit_shift_args* args,
                             const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::shift, rope, args, backend, error);
}

ropekit_status ropekit_convert(const ropekit_rope* rope, const ropekit_convert_args* args,
                               const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::convert, rope, args, backend, error);
}
