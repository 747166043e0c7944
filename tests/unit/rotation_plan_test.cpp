#include <gtest/gtest.h>

#include <sstream>

#include "kernels/divisor.hpp"
#include "kernels/rotate/token/plan.hpp"
#include "tests/support/random.hpp"

namespace ropekit::detail::gpu {
namespace {

TEST(Divisor, IsExactOverItsWholeRange) {
  test::Random random(1);
  const auto any_size = [&] { return random.between(0, INT64_MAX - 1) >> random.below(63); };
  for (int trial = 0; trial < 100000; ++trial) {
    const int64_t divisor = any_size() + 1, multiple = any_size() / divisor * divisor;
    for (const int64_t n : {any_size(), multiple, greater<int64_t>(multiple - 1, 0), INT64_MAX}) {
      const auto [quotient, remainder] = Divisor(divisor).divide(n);
      ASSERT_TRUE(quotient == n / divisor && remainder == n % divisor) << n << " / " << divisor;
    }
  }
}

TEST(ShortDivisor, IsExactBelow2To31) {
  test::Random random(1);
  const auto any_size = [&] { return random.between(0, INT32_MAX - 1) >> random.below(31); };
  for (int trial = 0; trial < 100000; ++trial) {
    const int64_t divisor = any_size() + 1, multiple = INT32_MAX / divisor * divisor;
    for (const int64_t n : {any_size(), multiple, multiple - 1, int64_t{INT32_MAX}}) {
      ASSERT_EQ(ShortDivisor(divisor).quotient(n), n / divisor) << n << " / " << divisor;
    }
  }
}

struct Model {
  const char* name;
  int q_heads, k_heads, head_dim;
  int rotary_dim = head_dim;
  bool normalizes = false;
  int v_dim = head_dim;
  int rotary_offset = 0;
};

constexpr Model kLlama{"Llama 3 8B", 32, 8, 128};

// A call on packed bf16 QKV, on a device with 132 multiprocessors.
struct ModelCall {
  ModelCall(const Model& model, int64_t tokens, bool fused = false, int misalignment = 0) {
    alignas(16) static char memory[32];
    spec.head_dim = model.head_dim;
    spec.pairs = model.rotary_dim / 2;
    spec.rotary_offset = model.rotary_offset;
    const Heads heads{memory + misalignment, 0, 2 * (model.q_heads + 2 * model.k_heads) * model.head_dim,
                      2 * model.head_dim};
    const Output output{heads, DType::bf16, nullptr, 0};
    Norm norm{};
    if (fused && model.normalizes) norm.order = NormOrder::before_rotation;
    problem.operation = fused ? Operation::rotate_and_cache : Operation::rotate;
    problem.dtype = DType::bf16;
    problem.batch = 1;
    problem.seq = tokens;
    problem.positions.axes = 1;
    problem.q = {heads, model.q_heads, model.head_dim, norm, output, {}};
    problem.k = {heads, model.k_heads, model.head_dim, norm, output, fused ? output : Output{}};
    if (fused) problem.v = {heads, model.k_heads, model.v_dim, {}, {}, output};
  }

  [[nodiscard]] RotationCall call() const { return {spec, problem, {132}, {}, nullptr, false}; }
  [[nodiscard]] std::string plan() const {
    std::ostringstream text;
    const std::optional<TokenPlan> chosen = plan_tokens(call());
    chosen ? text << *chosen : text << "scalar";
    return text.str();
  }

  // Whether the call takes an instance that was compiled for calls like it, and not one with nearly
  // everything.
  [[nodiscard]] bool is_specialised() const {
    const std::optional<TokenPlan> chosen = plan_tokens(call());
    return chosen && !is_general(kInstances[chosen->instance].features);
  }

  Spec spec{};
  RotateProblem problem{};
};

TEST(KernelChoice, CommonModelsTakeSpecialisedInstances) {
  for (const Model& model : {kLlama,
                             {"Llama 3 70B on one of eight GPUs", 8, 1, 128},
                             {"Llama 3.2 1B", 32, 8, 64},
                             {"Qwen2.5 7B", 28, 4, 128},
                             {"Qwen3 32B", 64, 8, 128, 128, true},
                             {"Qwen3-Next", 16, 2, 256, 64, true},
                             {"GLM-4.5", 96, 8, 128, 64, true},
                             {"Gemma 3 1B", 4, 1, 256, 256, true},
                             {"Gemma 4, global layers", 16, 2, 512, 512, true},
                             {"Phi-2", 32, 32, 80, 32},
                             {"Phi-3 mini", 32, 32, 96},
                             {"Falcon 7B", 71, 1, 64},
                             {"DeepSeek V3, with a latent cache", 128, 1, 64, 64, false, 512},
                             {"DeepSeek V3, with whole heads", 128, 128, 192, 64, false, 128, 128}}) {
    for (const auto& [tokens, phase] : {std::pair(1, "decode"), {256, "decode"}, {8192, "prefill"}}) {
      for (const bool fused : {false, true}) {
        const ModelCall call(model, tokens, fused);
        EXPECT_TRUE(call.is_specialised()) << model.name;
        EXPECT_TRUE(call.plan().starts_with(phase)) << model.name << ": " << call.plan();
      }
    }
  }
}

TEST(KernelChoice, ImageAndVideoModelsTakeSpecialisedInstances) {
  const auto is_specialised = [](const Model& model, bool across_heads, bool centered, bool fused = false) {
    ModelCall call(model, 4608, fused);
    call.problem.positions.ids.fractional = !fused && model.head_dim != 72;
    call.problem.q.norm.order = NormOrder::before_rotation;
    call.problem.q.norm.weight = call.problem.q.in.data;
    call.problem.q.norm.across_heads = across_heads;
    call.problem.q.norm.centered = centered;
    call.problem.k.norm = call.problem.q.norm;
    return call.is_specialised();
  };
  EXPECT_TRUE(is_specialised({"FLUX", 24, 24, 128}, false, false));
  EXPECT_TRUE(is_specialised({"Wan", 40, 40, 128}, true, false));
  EXPECT_TRUE(is_specialised({"CogVideoX", 48, 48, 64}, false, true));
  EXPECT_TRUE(is_specialised({"OLMo 2", 40, 8, 128}, true, false, true));
  EXPECT_TRUE(is_specialised({"SigLIP", 16, 16, 72}, false, false));
}

TEST(KernelChoice, OnlyOddShapesAndHugeStridesTakeTheScalarKernel) {
  ModelCall far_sequence(kLlama, 8), far_token(kLlama, 8), shifted(kLlama, 8);
  far_sequence.problem.q.in.batch_stride = far_token.problem.q.in.seq_stride = int64_t{1} << 31;
  shifted.problem.operation = Operation::shift;
  EXPECT_TRUE(far_sequence.is_specialised());
  EXPECT_TRUE(shifted.is_specialised());
  EXPECT_EQ(far_token.plan(), "scalar");
  EXPECT_EQ(ModelCall(kLlama, 8, false, 2).plan(), "scalar");
  EXPECT_EQ(ModelCall({"", 32, 8, 46}, 8).plan(), "scalar");
}

TEST(RotationPlan, ManyTokensShareAWarpAndOneIsSplitOverBlocks) {
  EXPECT_EQ(ModelCall(kLlama, 8192).plan(),
            "prefill: 2048 x 1 blocks of 10 warps, teams of 8, vectors of 8, 4 heads a warp");
  EXPECT_EQ(ModelCall(kLlama, 256).plan(),
            "decode: 256 x 1 blocks of 12 warps, teams of 8, vectors of 8, 4 heads a warp");
  EXPECT_EQ(ModelCall(kLlama, 1).plan(),
            "decode: 1 x 5 blocks of 4 warps, teams of 8, vectors of 8, 4 heads a warp");
}

// A head of 256 is too wide for a team with vectors of 4 bytes, so it keeps wide ones and moves them by
// words.
TEST(RotationPlan, TakesTheWidestVectorsThatTheShapeAndAddressAllow) {
  for (const auto& [head_dim, misalignment, width] :
       {std::tuple(80, 0, 8), {96, 0, 8}, {72, 0, 4}, {128, 8, 4}, {100, 0, 2}, {128, 4, 2}, {256, 4, 8}}) {
    const std::string plan = ModelCall({"", 32, 8, head_dim}, 8192, false, misalignment).plan();
    EXPECT_NE(plan.find("vectors of " + std::to_string(width)), std::string::npos)
        << head_dim << ": " << plan;
  }
}

}  // namespace
}  // namespace ropekit::detail::gpu
