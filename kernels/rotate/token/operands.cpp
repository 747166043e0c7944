#include "kernels/rotate/token/operands.hpp"

#include <bit>
#include <utility>

#include "kernels/rotate/angle_source.hpp"

namespace ropekit::detail::gpu {
namespace {

constexpr int kWordBytes = 4;
constexpr int kWidestHead = 512;  // What a warp holds in vectors of 16-bit values.

constexpr Features only_if(bool wanted, Features features) { return wanted ? features : 0; }

bool is_power_of_two(int number) { return std::has_single_bit(static_cast<unsigned>(number)); }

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

// `dtype` is the input's.
Features needs_of_stores(const Operand& operand, DType dtype) {
  const bool has_output = operand.out.data != nullptr, has_cache = operand.cache.data != nullptr;
  const bool has_scale = operand.cache.scale != nullptr, finds_scales = operand.token_scales.data != nullptr;
  const bool has_linear_norm = operand.norm.order != NormOrder::none && !operand.norm.centered;
  const bool is_copy = operand.cache.dtype == dtype && operand.channel_stride == 0;
  const Grouping& groups = operand.groups;
  const bool finds_groups = finds_scales && (groups.size != 0 || groups.power_of_two ||
                                             groups.smallest_scale != kSmallestTokenScale);
  const bool has_simple_rule = operand.cache.dtype == DType::f8_e4m3 && groups.power_of_two &&
                               groups.scale_dtype != DType::f8_e4m3 && !groups.swizzled;
  return only_if(has_output, kOutput) | only_if(has_output && !operand.in_place(), kSeparateOutput) |
         only_if(has_cache, is_quantized(operand.cache.dtype) ? kQuantizedCache
                            : is_copy                         ? kCopiedCache
                                                              : kConvertedCache) |
         only_if(has_scale, kGivenScale) |
         only_if(has_scale && has_linear_norm && !has_output && !finds_scales, kScaleInNorm) |
         only_if(groups.tail != 0, kTail) | only_if(finds_groups && !has_simple_rule, kAnyRule) |
         only_if(finds_scales, finds_groups ? kGroups : kTokenScales);
}

// A head that no warp can hold goes as several pieces, if nothing is worked out from the whole of it. So does
// a Q that would leave lanes idle beside a K which is only the slice.
void cut_into_pieces(TokenOperand& operand, int k_dim) {
  const int size = 2 * operand.pairs;
  const bool wastes_lanes = k_dim == size && !is_power_of_two(operand.dim);
  if ((operand.needs & (kPlainChannels | kNorm | kTokenScales | kGroups)) != kPlainChannels ||
      (operand.dim <= kWidestHead && !wastes_lanes) || operand.dim % size != 0 || operand.offset % size != 0)
    return;
  operand.pieces = std::exchange(operand.dim, size) / size;
  operand.rotary_piece = std::exchange(operand.offset, 0) / size;
  operand.needs |= kPieces;
}

// V has no pairs, so one head that is wider than `widest`, as in MLA, is moved as several narrower heads.
void cut_into_heads(TokenOperand& v, int widest, DType dtype) {
  const int group = v.groups.size;
  int dim = std::max(widest, group);
  if (v.dim % dim != 0) dim = static_cast<int>(std::bit_floor(static_cast<unsigned>(dim)));
  const bool has_norm = (v.needs & kNorm) != 0, has_token_scale = (v.needs & kTokenScales) != 0;
  if (v.heads != 1 || v.dim <= dim || v.dim % dim != 0 || v.norm.centered || (has_norm && has_token_scale) ||
      (group != 0 && (dim % group != 0 || v.groups.swizzled || v.groups.tail != 0)))
    return;
  v.heads = std::exchange(v.dim, dim) / dim;
  v.in.head_stride = bytes_of(dim, dtype);
  v.cache.head_stride = v.channel_stride != 0 ? dim * v.channel_stride : bytes_of(dim, v.cache.dtype);
  v.cache.scale_stride = 0;
  v.token_scales.head_stride = group != 0 ? bytes_of(dim / group, v.groups.scale_dtype) : 0;
  v.norm.across_heads = has_norm;
  v.needs = (v.needs & ~kNormOfHead) | only_if(has_norm, kNormAcrossHeads) |
            only_if(has_token_scale, kScaleAcrossHeads);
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
  const bool has_factor = &given == &problem.q && problem.q_factor.data != nullptr;
  const bool has_norm = given.norm.order != NormOrder::none,
             finds_scales = given.token_scales.data != nullptr;
  TokenOperand operand{given, is_v ? 0 : spec.pairs, is_v ? 0 : spec.rotary_offset - given.first_channel, 0,
                       0};
  if (reads_cache || (given.out.data != nullptr && given.out.dtype != problem.dtype))
    operand.cache = std::exchange(operand.out, {});
  const bool moves_whole_head =
      has_norm || has_factor || given.cache.data != nullptr || !given.in_place() || finds_scales;
  operand.needs = needs_of_norm(given.norm) | needs_of_stores(operand, problem.dtype) |
                  only_if(reads_cache, kReadsCache) |
                  only_if(shifts_slots || given.cache.data != nullptr, kSlots) |
                  only_if(moves_whole_head && 2 * operand.pairs < operand.dim, kPlainChannels) |
                  only_if(has_factor, kFactor) | only_if(is_v && has_norm, kNormAlone);
  if ((operand.needs & kPlainChannels) == 0) start_at_rotary_slice(operand, problem.dtype);
  if (is_v) return operand;
  operand.needs |=
      (spec.interleaved ? kInterleaved : kSplitHalves) | only_if(problem.table.per_head(), kHeadTables);
  cut_into_pieces(operand, problem.k.dim);
  return operand;
}

// Those of a head, or of a piece, that a team reads.
int channels_read(const TokenOperand& operand) {
  return (operand.needs & kPlainChannels) != 0 ? operand.dim : 2 * operand.pairs;
}

// Where V's groups need teams that are twice as wide as Q's slice, a team takes two heads of Q.
void pair_up_heads(TokenOperand& q, const TokenOperand& v, DType dtype) {
  const int64_t offset = q.in.head_stride / size_of(dtype);
  if (q.needs != (kOutput | kInterleaved) || (v.needs & (kGroups | kAnyRule)) != kGroups ||
      v.dim != 4 * q.pairs || q.heads % 2 != 0 || offset < 0 || offset > ROPEKIT_MAX_HEAD_DIM ||
      !is_aligned(q.in, kVectorBytes))
    return;
  q.twin_offset = static_cast<int>(offset);
  q.heads /= 2;
  q.out.head_stride = q.in.head_stride *= 2;
  q.dim = v.dim;
  q.needs |= kTwinHeads | kPlainChannels;
}

// Whether each vector lies in one group, and each group in the vectors of two, four or more neighbouring
// threads.
bool groups_fit(const TokenOperand& operand, int width, int usual_width) {
  if ((operand.needs & kGroups) == 0) return true;
  const int size = operand.groups.size, tail = operand.groups.tail, gap = share_gap(operand);
  const int ranks = group_ranks(operand, width);
  if (width != usual_width || ranks < 2 || !is_power_of_two(ranks)) return false;
  if (has_one_group(operand)) return true;
  if (!is_power_of_two(size) || (gap % size != 0 && size != 2 * gap)) return false;
  if (is_cut_into_slices(operand) && (!is_power_of_two(gap) || operand.dim % (2 * gap) != 0)) return false;
  return tail == 0 || (tail == 2 * operand.pairs && operand.offset + tail == operand.dim &&
                       operand.cache.dtype != DType::f4_e2m1 && is_aligned(operand.cache, kVectorBytes));
}

// Fits the operand to vectors of `width` elements, if its shape and addresses allow them. A quantised cache
// may always go by words, since engines put a scale after each of its heads.
bool fit_to_width(TokenOperand& operand, int width, bool may_use_words, DType dtype) {
  if (operand.heads == 0) return true;
  const bool has_plain_channels = (operand.needs & kPlainChannels) != 0;
  const int half = channels_read(operand) / 2;
  const int offset = operand.offset;
  operand.ranks = half / width;
  if ((half | operand.pairs | offset) % width != 0 || operand.ranks > kWarpLanes) return false;
  if (has_plain_channels &&
      (operand.dim % 2 != 0 || (offset != 0 && offset + 2 * operand.pairs != operand.dim)))
    return false;  // The plain channels must lie together, and have two equal halves.

  const auto fits = [&](const Heads& heads, DType type) {
    if (heads.data == nullptr || is_aligned(heads, bytes_of(width, type))) return true;
    operand.needs |= is_quantized(type) ? kCacheByWords : kActivationsByWords;
    return (may_use_words || is_quantized(type)) && is_aligned(heads, kWordBytes);
  };
  return fits(operand.in, dtype) && fits(operand.out, dtype) &&
         ((operand.needs & kConvertedCache) != 0 || fits(operand.cache, operand.cache.dtype)) &&
         is_aligned(operand.norm, dtype, width);
}

}  // namespace

std::optional<TokenOperands> token_operands(const Spec& spec, const RotateProblem& problem, bool halved) {
  for (const Operand* operand : {&problem.k, &problem.v}) {
    // Channels that lie apart can only be written, and only as floats.
    if (operand->channel_stride != 0 && (problem.shifts() || is_quantized(operand->cache.dtype)))
      return std::nullopt;
  }
  std::array given{token_operand(problem.q, spec, problem), token_operand(problem.k, spec, problem),
                   token_operand(problem.v, spec, problem)};
  auto& [q, k, v] = given;
  if (v.heads != 0) cut_into_heads(v, std::max({channels_read(q), channels_read(k), 1}), problem.dtype);
  pair_up_heads(q, v, problem.dtype);
  // No instance has both kinds of scales, so beside groups, each head of Q counts as one.
  if ((q.needs & kTokenScales) != 0 && (k.needs & kGroups) != 0) q.needs ^= kTokenScales | kGroups | kAnyRule;
  const int size = size_of(problem.dtype), widest = size == 4 || halved ? 4 : 8,
            narrowest = size == 1 ? 4 : 2;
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
      fit = fit && fit_to_width(operand, width, may_use_words, problem.dtype) &&
            groups_fit(operand, width, widest);
      if ((operand.needs & kGroups) != 0 &&
          (!has_one_group(operand) || operand.groups.scale_dtype != DType::f32))
        operand.needs |= kManyGroups;
      operands.needs |= operand.needs;
    }
    if (fit) return operands;
  }
  return std::nullopt;
}

}  // namespace ropekit::detail::gpu
