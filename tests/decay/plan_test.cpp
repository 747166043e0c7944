#include <gtest/gtest.h>

#include "kernels/decay/plan.hpp"

namespace ropekit::detail::gpu {
namespace {

ScorePlan plan_for(int head_dim, int pairs, DType dtype, int q_heads, int kv_heads,
                   int64_t misalignment = 0) {
  Spec spec{};
  spec.head_dim = head_dim;
  spec.pairs = pairs;
  Content content{};
  content.dtype = dtype;
  content.q_heads = q_heads;
  content.kv_heads = kv_heads;
  content.k_head_stride = int64_t{head_dim} * size_of(dtype) + misalignment;
  return plan_scores(spec, {int64_t{1} << 31, 5, false}, content);
}

TEST(DecayPlan, FitsSharedMemoryAndCoversEveryDistanceForAnyHead) {
  for (const int head_dim : {2, 64, 128, 130, 512, 576, 1024, 4096}) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const auto& [q_heads, kv_heads] : {std::pair{1, 1}, {32, 8}, {28, 4}, {128, 1}, {65536, 65536}}) {
        const ScorePlan plan =
            plan_for(head_dim, std::min(head_dim / 2, kMaxPairs), dtype, q_heads, kv_heads);
        EXPECT_LE(plan.shared.bytes, 48 * 1024);
        EXPECT_GE(plan.segment, kTeamKeys);
        EXPECT_EQ(plan.spans[plan.spans.count - 1].end, (int64_t{1} << 31) - 5);
        const HeadBlock last = HeadBlock::of(plan.head_sets, plan.head_sets.blocks() - 1);
        EXPECT_EQ(last.first_head + last.heads, q_heads);
      }
    }
  }
}

TEST(DecayPlan, KeepsEachGroupInOneBlockSoThatAKeyIsReadOnce) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const int group : {1, 2, 4, 5, 7, 8, 16}) {
      const HeadSets head_sets = plan_for(128, 64, dtype, 8 * group, 8).head_sets;
      for (int block = 0; block < head_sets.blocks(); ++block)
        EXPECT_EQ(HeadBlock::of(head_sets, block).heads % group, 0);
    }
  }
}

TEST(DecayPlan, RotatesAKeyOnceForUpToEightHeadsAndKeepsTheCompiledSegment) {
  for (const int head_dim : {64, 128}) {
    for (int group = 3; group <= 71; ++group) {
      const ScorePlan plan = plan_for(head_dim, head_dim / 2, DType::bf16, 16 * group, 16);
      ASSERT_TRUE(plan.usual_head);
      EXPECT_EQ(plan.head_sets.per_group, (group + 7) / 8);
      EXPECT_EQ(plan.segment, kTeamKeys << usual_spacing_bits(head_dim)) << group;
    }
  }
}

TEST(DecayPlan, LoadsSixteenBytesOnlyWhereEveryLoadIsAligned) {
  EXPECT_EQ(plan_for(128, 64, DType::bf16, 8, 8).width, 8);
  EXPECT_EQ(plan_for(72, 36, DType::f32, 8, 8).width, 4);
  EXPECT_EQ(plan_for(72, 36, DType::bf16, 8, 8).width, 1);
  EXPECT_EQ(plan_for(128, 64, DType::bf16, 8, 8, 2).width, 1);
}

}  // namespace
}  // namespace ropekit::detail::gpu
