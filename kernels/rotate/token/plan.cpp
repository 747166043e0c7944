#include "kernels/rotate/token/plan.hpp"

#include <bit>
#include <ostream>
#include <utility>

namespace ropekit::detail::gpu {
namespace {

constexpr int kMaxGridHeight = 65535;  // CUDA's limit on a grid's second axis.

template <class... Numbers>
bool fit_32_bits(Numbers... numbers) {
  return (std::in_range<int32_t>(numbers) && ...);
}

// The kernel counts in 32 bits. Only addresses, and the strides from one sequence or page to the next,
// have 64.
bool is_within_limits(const RotateProblem& problem, const TokenOperands& operands) {
  int64_t heads = 0;
  for (const TokenOperand& operand : operands.all) {
    heads += int64_t{operand.heads} * operand.pieces;
    for (const Heads& view : std::array<Heads, 5>{problem.q_factor, operand.in, operand.out, operand.cache,
                                                  operand.token_scales}) {
      if (!fit_32_bits(view.seq_stride, view.head_stride)) return false;
    }
    if (!fit_32_bits(operand.out.scale_stride, operand.cache.scale_stride,
                     operand.pieces * operand.dim * operand.channel_stride))
      return false;
  }
  const PositionSource& positions = problem.positions;
  for (const Indices& indices : {positions.ids, positions.cu_seqlens, problem.paging.slots}) {
    if (!fit_32_bits(indices.axis_stride, indices.seq_stride)) return false;
  }
  const bool has_a_sequence = !positions.cu_seqlens.given() || positions.sequences > 0;
  const bool one_row_a_head = !problem.table.per_head() || positions.axes == 1;
  return has_a_sequence && one_row_a_head && heads <= kMaxGridHeight / 2 &&
         fit_32_bits(problem.tokens() + kWarpLanes, 2 * positions.sequences, problem.table.rows,
                     problem.paging.capacity, problem.paging.block_size);
}

// Returns -1 if no instance has all that the call needs.
int first_instance(const TokenOperands& operands, DType dtype, bool may_decode) {
  for (int i = 0; i < std::ssize(kInstances); ++i) {
    const Instance& instance = kInstances[i];
    if (instance.element_size == size_of(dtype) && instance.width == operands.width &&
        (may_decode || instance.layout != Layout::decode) && (operands.needs & ~instance.features) == 0)
      return i;
  }
  return -1;
}

// Whether one norm or one scale covers all of the operand's heads, which must then be in one block.
bool stays_together(const TokenOperand& operand) {
  return (operand.needs & (kNormAcrossHeads | kScaleAcrossHeads)) != 0;
}

int most_heads_together(const TokenOperands& operands) {
  int most = 0;
  for (const TokenOperand& operand : operands.all)
    most = std::max(most, stays_together(operand) ? operand.heads : 0);
  return most;
}

int warps_for(int heads, int warp_heads) { return static_cast<int>(ceil_div(heads, warp_heads)); }

int warps_for(const TokenOperand& operand, int warp_heads) {
  return operand.pieces * warps_for(operand.heads, warp_heads);
}

// No warp mixes Q, K and V, since it would take each one's branches in turn.
int warps_of_a_token(const TokenOperands& operands, int warp_heads) {
  int warps = 0;
  for (const TokenOperand& operand : operands.all) warps += warps_for(operand, warp_heads);
  return warps;
}

// Deals a token's warps out to blocks of `data_warps`. An operand that must stay together starts a new block
// if it does not fit in the rest of one.
void deal_warps(TokenPlan& plan, int data_warps) {
  int next = 0, first[3] = {};
  for (int i = 0; i < 3; ++i) {
    const TokenOperand& operand = plan.operands.all[i];
    const int warps = warps_for(operand, plan.layout.warp_heads), room = data_warps - next % data_warps;
    first[i] = stays_together(operand) && warps > room ? next + room : next;
    next = first[i] + warps;
  }
  plan.layout.first_k_warp = first[1];
  plan.layout.first_v_warp = first[2];
  plan.layout.data_warps = data_warps;
  plan.blocks_per_token = warps_for(next, data_warps);
}

// Makes blocks of even size, with from `least` to `usual` data warps. If some heads must stay together, a
// block may have up to `most`, and takes the size that leaves the fewest warps idle.
void size_blocks(TokenPlan& plan, int least, int usual, int most) {
  const int warps = warps_of_a_token(plan.operands, plan.layout.warp_heads);
  const int together = warps_for(most_heads_together(plan.operands), plan.layout.warp_heads);
  int best = std::max({least, together, warps_for(warps, warps_for(warps, std::clamp(usual, 1, most)))});
  const auto launched = [&plan](int data_warps) {
    deal_warps(plan, data_warps);
    return data_warps * plan.blocks_per_token;
  };
  for (int size = best + 1; together != 0 && size <= most; ++size) {
    if (launched(size) < launched(best)) best = size;
  }
  deal_warps(plan, best);
}

void lay_out_decode(TokenPlan& plan, const RotationCall& call, int angle_warps) {
  const int64_t tokens = call.problem.tokens();
  plan.layout.warp_heads = plan.layout.teams;
  plan.token_blocks = tokens;
  // A token is split further while that brings idle multiprocessors in, down to two data warps a block.
  const int warps = warps_of_a_token(plan.operands, plan.layout.warp_heads);
  const int spread =
      warps_for(warps, static_cast<int>(std::max<int64_t>(call.device.multiprocessors / tokens, 1)));
  size_blocks(plan, 1, std::min(call.tuning.decode_block_warps, std::max(spread, 2)),
              kMaxTokenWarps - angle_warps);
  plan.block_warps = plan.layout.data_warps + angle_warps;
}

void lay_out_prefill(TokenPlan& plan, const RotationCall& call, bool is_small) {
  const Tuning& tuning = call.tuning;
  const int most = most_team_heads(plan.operands.width, size_of(call.problem.dtype));
  plan.layout.warp_heads = std::max(is_small ? 1 : std::min(tuning.team_heads, most),
                                    warps_for(most_heads_together(plan.operands), kMaxTokenWarps));
  plan.token_blocks = ceil_div(call.problem.tokens(), plan.layout.teams);
  const bool is_light = is_light_on_registers(kInstances[plan.instance].features);
  size_blocks(plan, kPrefillAngleWarps, is_light ? tuning.light_block_warps : tuning.heavy_block_warps,
              most_block_warps(plan.operands.width));
  plan.block_warps = plan.layout.data_warps;
}

// With `halved`, vectors are narrow, and the plan must be for decode and leave the GPU with room to spare.
std::optional<TokenPlan> plan_with(const RotationCall& call, bool halved) {
  const RotateProblem& problem = call.problem;
  const std::optional<TokenOperands> operands = token_operands(call.spec, problem, halved);
  if (!operands || !is_within_limits(problem, *operands)) return std::nullopt;
  const int heads_together = most_heads_together(*operands);
  if (heads_together > kMaxTokenWarps * kMaxTeamHeads) return std::nullopt;

  TokenPlan plan{*operands, 0, {}, 0, 0, 0};
  WarpLayout& layout = plan.layout;
  layout.team_size =
      problem.positions.axes;  // Each of a team's first ranks reads one axis of its token's position.
  for (const TokenOperand& operand : operands->all)
    layout.team_size = std::max(layout.team_size, operand.ranks);
  // The threads of a group find each other by the bits of their lanes.
  if ((operands->needs & kGroups) != 0)
    layout.team_size = static_cast<int>(std::bit_ceil(static_cast<unsigned>(layout.team_size)));
  layout.teams = kWarpLanes / layout.team_size;
  for (const TokenOperand& operand : operands->all) {
    if (operand.heads != 0 && operand.ranks < layout.team_size) plan.operands.needs |= kIdleRanks;
  }

  const int64_t enough_warps =
      int64_t{call.device.multiprocessors} * call.tuning.decode_warps_per_multiprocessor;
  const bool is_small = (!halved && problem.tokens() <= call.tuning.decode_tokens) ||
                        problem.tokens() * warps_of_a_token(*operands, layout.teams) <= enough_warps;
  const int angle_warps = warps_for(operands->width, layout.teams);
  const bool may_decode = is_small && warps_for(heads_together, layout.teams) + angle_warps <= kMaxTokenWarps;
  plan.instance = first_instance(plan.operands, problem.dtype, may_decode);
  if (plan.instance < 0) return std::nullopt;
  if (kInstances[plan.instance].layout == Layout::decode) {
    lay_out_decode(plan, call, angle_warps);
  } else if (halved) {
    return std::nullopt;
  } else {
    lay_out_prefill(plan, call, is_small);
  }
  return plan;
}

}  // namespace

std::optional<TokenPlan> plan_tokens(const RotationCall& call) {
  // A step into groups is long for one thread, so while there are threads to spare, each takes half as much.
  const bool is_long = call.problem.caches() && call.problem.k.groups.size != 0;
  const std::optional<TokenPlan> spread = is_long ? plan_with(call, true) : std::nullopt;
  return spread ? spread : plan_with(call, false);
}

std::ostream& operator<<(std::ostream& stream, const TokenPlan& plan) {
  return stream << (kInstances[plan.instance].layout == Layout::decode ? "decode: " : "prefill: ")
                << plan.token_blocks << " x " << plan.blocks_per_token << " blocks of " << plan.block_warps
                << " warps, teams of " << plan.layout.team_size << ", vectors of " << plan.operands.width
                << ", " << plan.layout.warp_heads << " heads a warp";
}

}  // namespace ropekit::detail::gpu
