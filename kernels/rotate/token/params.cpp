#include "kernels/rotate/token/params.hpp"

#include <bit>

namespace ropekit::detail::gpu {
namespace {

// `length` is that of a sequence or a page.
FlatHeads flattened(const Heads& heads, int64_t length) {
  return {heads.data, heads.batch_stride - length * heads.seq_stride, static_cast<int32_t>(heads.seq_stride),
          static_cast<int32_t>(heads.head_stride)};
}

ShortList shortened(const Indices& list) {
  return {list.data, static_cast<int32_t>(list.seq_stride), list.wide};
}

PositionParams position_params(const RotateProblem& problem) {
  const PositionSource& positions = problem.positions;
  const Indices& offsets = positions.offsets;
  const Indices ids =
      offsets.given() ? Indices{offsets.data, 0, offsets.seq_stride, 0, offsets.wide} : positions.ids;
  const bool has_table = problem.table.given();
  return {.start = positions.start,
          .ids = flattened({const_cast<char*>(ids.data), ids.batch_stride, ids.seq_stride, ids.axis_stride},
                           problem.seq),
          .counts_up = !positions.ids.given() && !problem.takes_deltas(),
          .last_axis = positions.axes - 1,
          .first = has_table ? 0 : INT64_MIN,
          .last = has_table ? problem.table.rows - 1 : positions.last,
          .cu_seqlens = shortened(positions.cu_seqlens),
          .sequences = static_cast<int32_t>(positions.sequences)};
}

NormParams norm_params(const Operand& operand, DType dtype) {
  const int channels = std::max((operand.norm.across_heads ? operand.heads : 1) * operand.dim, 1);
  NormParams params{operand.norm, 1 / static_cast<float>(channels), 1, 1};
  if (!operand.norm.centered) return params;
  params.one_over_power = 1 / static_cast<float>(std::bit_ceil(static_cast<unsigned>(channels)));
  params.centering = static_cast<float>(channels) * params.one_over_power;
  for (int pass = 0; pass < centering_passes(size_of(dtype)); ++pass)
    params.norm.eps *= params.centering * params.centering;
  return params;
}

// The rows from one page of the operand's cache to the next. An FP8 output's pages are its sequences.
int64_t page_size_of(const TokenOperand& operand, const RotateProblem& problem) {
  return (operand.needs & kSlots) != 0 ? problem.paging.block_size : problem.seq;
}

ChannelSpan plain_span(const TokenOperand& operand) {
  const int pairs = operand.pairs;
  if ((operand.needs & kTwinHeads) != 0) return {operand.twin_offset - pairs, pairs};
  if (operand.pieces > 1 || is_cut_into_slices(operand)) return {operand.offset == 0 ? 0 : -2 * pairs, pairs};
  return {operand.offset == 0 ? pairs : -pairs, operand.dim / 2 - pairs};
}

GroupParams group_params(const TokenOperand& operand, int width, int64_t page_size) {
  const Grouping& rule = operand.groups;
  const bool is_whole = has_one_group(operand), is_joined = are_groups_joined(operand);
  const int ranks = group_ranks(operand, width);
  const int quarter = rule.swizzled ? operand.dim / rule.size / 4 : 0;
  return {.scales = flattened(operand.token_scales, page_size),
          .rule = rule,
          .largest_code = LargestCode::of(operand.cache.dtype),
          .is_joined = is_joined,
          .ranks = ranks,
          .idle_mask = is_whole ? -1 : ranks - (is_joined ? 1 : 2),
          .channel_shift = is_whole ? 31 : std::countr_zero(static_cast<unsigned>(rule.size)),
          .slice_mask = is_cut_into_slices(operand) ? -static_cast<uint32_t>(operand.pairs) : 0,
          .step = rule.swizzled ? 4 : size_of(rule.scale_dtype),
          .quarter_of_group = rule.swizzled ? static_cast<int32_t>(ceil_div(1 << 16, quarter)) : 0,
          .quarter_jump = static_cast<int32_t>(operand.token_scales.seq_stride) - 4 * quarter,
          .row_mask = rule.swizzled ? 3 : 0};
}

int first_warp_of(const WarpLayout& layout, int which) {
  return std::array{0, layout.first_k_warp, layout.first_v_warp}[which];
}

}  // namespace

CallParams call_params(const RotationCall& call, const TokenPlan& plan) {
  const RotateProblem& problem = call.problem;
  return {.layout = plan.layout,
          .team_of_lane = static_cast<uint32_t>(ceil_div(1 << 16, plan.layout.team_size)),
          .needs = in_one_word(plan.operands.needs & kOfCall),
          .tokens = static_cast<int32_t>(problem.tokens()),
          .by_seq = ShortDivisor(problem.seq),
          .pairs = call.spec.pairs,
          .pair_runs = PairRuns::of(call.spec.pairs, call.spec.interleaved, plan.operands.width),
          .positions = position_params(problem),
          .angles = AngleSource::of(call.spec, problem),
          .slots = shortened(problem.paging.slots),
          .slot_count = static_cast<int32_t>(problem.paging.count),
          .slot_capacity = static_cast<uint32_t>(problem.paging.capacity),
          .by_page_size = ShortDivisor(problem.paging.block_size),
          .dependent_launch = call.dependent_launch,
          .block_threads = static_cast<uint32_t>(plan.block_warps * kWarpLanes),
          .fault = call.fault};
}

OperandParams operand_params(const RotationCall& call, const TokenPlan& plan, int which) {
  const TokenOperand& operand = plan.operands.all[which];
  const WarpLayout& layout = plan.layout;
  const int64_t seq = call.problem.seq, page_size = page_size_of(operand, call.problem);
  const Heads given_scales{const_cast<char*>(operand.cache.scale), 0, 0, operand.cache.scale_stride};
  return {.in = flattened(operand.in, seq),
          .needs = in_one_word(operand.needs),
          .ranks = operand.ranks,
          .head_of_warp_0 = -first_warp_of(layout, which) * layout.warp_heads,
          .heads = operand.heads,
          .out = flattened(operand.out, seq),
          .rotating_ranks = operand.pairs / plan.operands.width,
          .cache_dtype = operand.cache.dtype,
          .rotary = {operand.offset, operand.pairs},
          .plain = plain_span(operand),
          .cache = flattened(operand.cache, page_size),
          .scales = flattened(given_scales.data != nullptr ? given_scales : operand.token_scales, page_size),
          .norm = norm_params(operand, call.problem.dtype)};
}

MoreOperandParams more_operand_params(const RotationCall& call, const TokenPlan& plan, int which) {
  const TokenOperand& operand = plan.operands.all[which];
  const int size = size_of(operand.cache.dtype), width = plan.operands.width;
  return {operand_params(call, plan, which),
          ShortDivisor(operand.pieces),
          first_warp_of(plan.layout, which),
          operand.rotary_piece,
          operand.channel_stride != 0 ? static_cast<int32_t>(operand.channel_stride) : size,
          operand.channel_stride != 0 || !is_aligned(operand.cache, width * size),
          flattened(call.problem.q_factor, call.problem.seq),
          (operand.needs & kGroups) != 0 ? group_params(operand, width, page_size_of(operand, call.problem))
                                         : GroupParams{}};
}

}  // namespace ropekit::detail::gpu
