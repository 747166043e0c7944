#include "kernels/rotate/token/operands.hpp"

#include <utility>

#include "kernels/rotate/angle_source.hpp"

namespace ropekit::detail::gpu {
namespace {

constexpr int kWordBytes = 4;

constexpr Features only_if(bool wanted, Features features) { return wanted ? features : 0; }

Features needs_of_angles(const Spec& spec, const RotateProblem& problem) {
  const PositionSource& positions = problem.positions;
  const Indices& ids = positions.offsets.given() ? positions.offsets : positions.ids;
  const bool has_axes = positions.axes > 1;
  const bool reads_steps_or_axes = !problem.table.given() || has_axes;
  return only_if(problem.table.given(), kTable) | only_if(positions.cu_seqlens.given(), kRagged) |
         only_if(ids.given(), kIds) | only_if(ids.given() && ids.wide, kWideIds) | only_if(has_axes, kAxes) |
         only_if(problem.takes_deltas(), kShift) |
         only_if(problem.table.per_head() && !AngleSource::of(spec, problem).table_takes_vectors,
                 kStridedTables) |
         only_if(positions.ids.fractional, kFractions) |
         only_if(reads_steps_or_axes && spec.pairs > kFewPairs, kManyPairs);
}

Features needs_of_norm(const Norm& norm) {
  return only_if(norm.order == NormOrder::before_rotation, kNormBefore) |
         only_if(norm.order == NormOrder::after_rotation, kNormAfter) | only_if(norm.centered, kLayerNorm) |
         only_if(norm.order != NormOrder::none, norm.across_heads ? kNormAcrossHeads : kNormOfHead);
}

Features needs_of_stores(const Operand& operand) {
  const bool has_output = operand.out.data != nullptr, has_cache = operand.cache.data != nullptr;
  const bool has_scale = operand.cache.scale != nullptr;
  const bool has_linear_norm = operand.norm.order != NormOrder::none && !operand.norm.centered;
  return only_if(has_output, kOutput) | only_if(has_output && !operand.in_place(), kSeparateOutput) |
         only_if(has_cache, is_quantized(operand.cache.dtype) ? kQuantizedCache : kCopiedCache) |
         only_if(has_scale, kGivenScale) |
         only_if(has_scale && has_linear_norm && !has_output, kScaleInNorm) |
         only_if(operand.token_scales.data != nullptr, kTokenScales);
}

// V has no pairs, so one head that is wider than K's, as in MLA, is moved as several heads of K's size.
void cut_into_pieces(TokenOperand& v, int dim, DType dtype) {
  if (v.heads != 1 || v.dim <= dim || v.dim % dim != 0) return;
  v.heads = v.dim / dim;
  v.dim = dim;
  v.in.head_stride = dim * size_of(dtype);
  v.cache.head_stride = dim * size_of(v.cache.dtype);
  v.cache.scale_stride = v.token_scales.head_stride = 0;
  v.needs |= only_if(v.token_scales.data != nullptr, kScaleAcrossHeads);
}

// An operand that has an offset, but whose plain channels are not read, is rotated in place.
void start_at_rotary_slice(TokenOperand& operand, DType dtype) {
  const int bytes = std::exchange(operand.offset, 0) * size_of(dtype);
  for (char** data : {&operand.in.data, &operand.out.data, &operand.cache.data}) {
    if (*data != nullptr) *data += bytes;
  }
}

TokenOperand token_operand(const Operand& given, const Spec& spec, const RotateProblem& problem) {
  if (given.heads == 0) return {};
  const bool is_v = &given == &problem.v, shifts_slots = problem.operation == Operation::shift_slots;
  const bool reads_cache = shifts_slots || is_quantized(problem.dtype);
  TokenOperand operand{given, is_v ? 0 : spec.pairs, is_v ? 0 : spec.rotary_offset, 0, 0};
  if (reads_cache || (!is_v && given.out.dtype != problem.dtype))
    operand.cache = std::exchange(operand.out, {});
  const bool moves_whole_head = given.norm.order != NormOrder::none || given.cache.data != nullptr ||
                                !given.in_place() || given.token_scales.data != nullptr;
  operand.needs = needs_of_norm(given.norm) | needs_of_stores(operand) | only_if(reads_cache, kReadsCache) |
                  only_if(shifts_slots || given.cache.data != nullptr, kSlots) |
                  only_if(moves_whole_head && 2 * operand.pairs < operand.dim, kPlainChannels);
  if ((operand.needs & kPlainChannels) == 0) start_at_rotary_slice(operand, problem.dtype);
  if (is_v) {
    cut_into_pieces(operand, spec.head_dim, problem.dtype);
  } else {
    operand.needs |=
        (spec.interleaved ? kInterleaved : kSplitHalves) | only_if(problem.table.per_head(), kHeadTables);
  }
  return operand;
}

// Fits the operand to vectors of `width` elements, if its shape and addresses allow them. A quantised cache
// may always go by words, since engines put a scale after each of its heads.
bool fit_to_width(TokenOperand& operand, int width, bool may_use_words, DType dtype) {
  if (operand.heads == 0) return true;
  const bool has_plain_channels = (operand.needs & kPlainChannels) != 0;
  const int half = has_plain_channels ? operand.dim / 2 : operand.pairs;
  const int offset = operand.offset;
  operand.ranks = half / width;
  if ((half | operand.pairs | offset) % width != 0 || operand.ranks > kWarpLanes) return false;
  if (has_plain_channels &&
      (operand.dim % 2 != 0 || (offset != 0 && offset + 2 * operand.pairs != operand.dim)))
    return false;  // The plain channels must lie together, and have two equal halves.

  const auto fits = [&](const Heads& heads, DType type) {
    if (heads.data == nullptr || is_aligned(heads, width * size_of(type))) return true;
    operand.needs |= is_quantized(type) ? kCacheByWords : kActivationsByWords;
    return (may_use_words || is_quantized(type)) && is_aligned(heads, kWordBytes);
  };
  return fits(operand.in, dtype) && fits(operand.out, dtype) && fits(operand.cache, operand.cache.dtype) &&
         is_aligned(operand.norm, dtype, width);
}

}  // namespace

std::optional<TokenOperands> token_operands(const Spec& spec, const RotateProblem& problem) {
  const std::array given{token_operand(problem.q, spec, problem), token_operand(problem.k, spec, problem),
                         token_operand(problem.v, spec, problem)};
  const int size = size_of(problem.dtype), widest = size == 4 ? 4 : 8, narrowest = size == 1 ? 4 : 2;
  // Narrow vectors keep a warp's accesses together, so they come before wide ones that go by words. The last
  // are for heads that a warp cannot otherwise hold.
  for (const auto& [width, may_use_words] : {std::pair(widest, false),
                                             {widest / 2, false},
                                             {narrowest, false},
                                             {widest, true},
                                             {2 * widest, false}}) {
    TokenOperands operands{given, width, needs_of_angles(spec, problem)};
    bool fit = true;
    for (TokenOperand& operand : operands.all) {
      fit = fit && fit_to_width(operand, width, may_use_words, problem.dtype);
      operands.needs |= operand.needs;
    }
    if (fit) return operands;
  }
  return std::nullopt;
}

}  // namespace ropekit::detail::gpu
