#include "tests/support/random.hpp"
#include "tests/support/step_case.hpp"

namespace ropekit::test {
namespace {

RopeOptions rotating_last(int head_dim, int rotary_dim = 64) {
  return {head_dim, Pairing::interleaved, 1e4, rotary_dim, head_dim - rotary_dim};
}

RopeOptions rotating_first(int head_dim, int rotary_dim) {
  return {head_dim, Pairing::split_half, 1e4, rotary_dim};
}

StepCase latent_attention(int head_dim, int latent) {
  return {.rope = rotating_last(head_dim), .k_is_slice = true, .v_dim = latent, .v_norm = NormChoice{}};
}

std::optional<NormChoice> random_step_norm(Random& random) {
  if (random.one_in(2)) return {};
  NormChoice norm{.gain = random.among({Gain::weight, Gain::none}), .f32_weight = random.one_in(2)};
  const int kind = random.below(8);
  norm.after_rotation = kind == 0;
  norm.across_heads = kind == 1;
  norm.layer_norm = kind == 2;
  return norm;
}

void choose_heads(StepCase& s, Random& random) {
  const int grain = random.among({2, 16, 16, 32}), rotary = grain * (1 + random.below(4));
  const int plain = random.among({0, 0, rotary, 3 * rotary, 16, 640 / rotary * rotary});
  s = {.rope =
           random.one_in(2) ? rotating_first(rotary + plain, rotary) : rotating_last(rotary + plain, rotary)};
  if (random.one_in(3) && s.rope.head_dim % 16 == 0) {
    s.format = s.rope.head_dim % 64 == 0 ? "nvfp4" : random.among({"nvfp4_linear", "nvfp4_linear_nhd"});
    if (s.rope.head_dim % 32 == 0 && s.rope.head_dim > 32 && random.one_in(2))
      s.format = random.among({"mxfp4", "int8_with_tail"});
    s.v_dim = s.rope.head_dim;
    return;
  }
  s.k_is_slice = random.one_in(3);
  s.v_dim = random.among({0, s.rope.head_dim, s.rope.head_dim, 256, 37});
}

}  // namespace

std::vector<StepCase> family_steps() {
  const NormChoice rms{}, weightless{.gain = Gain::none};
  std::vector<StepCase> steps{
      // Gemma 4, Ministral 3, and NVFP4 with whole and with partial rotation.
      {.rope = rotating_first(512, 512),
       .kv_heads = 2,
       .v_dim = 512,
       .q_norm = rms,
       .k_norm = rms,
       .v_norm = weightless,
       .write_k = false,
       .v_is_k = true},
      {.kv_heads = 2, .v_dim = 128, .factor = Factor::per_token},
      {.kv_heads = 2, .v_dim = 128, .format = "nvfp4"},
      {.rope = rotating_first(256, 64),
       .kv_heads = 2,
       .v_dim = 256,
       .q_norm = rms,
       .k_norm = rms,
       .format = "nvfp4_linear_nhd"},
      // DeepSeek V4 and V4.1, and the indexer of V3.2.
      {.rope = rotating_last(512), .q_norm = weightless, .k_norm = rms, .write_k = false, .format = "ds_v4"},
      {.rope = rotating_last(512), .q_norm = weightless, .k_norm = rms, .format = "ds_v41"},
      {.rope = rotating_first(128, 64),
       .k_norm = NormChoice{.layer_norm = true},
       .write_k = false,
       .fp8_q = true,
       .q_token_scales = true,
       .format = "indexer_fp8"},
  };
  steps.emplace_back(latent_attention(128, 256)).factor = Factor::per_head;  // Mistral 4.
  steps.emplace_back(latent_attention(192, 512)).format = "ds_mla";
  for (const bool q_token_scales : {false, true}) {  // DeepSeek V3, absorbed.
    StepCase& absorbed = steps.emplace_back(latent_attention(576, 512));
    absorbed.k_cache = absorbed.v_cache = DType::f8_e4m3;
    absorbed.fp8_q = true;
    absorbed.q_token_scales = q_token_scales;
  }
  return steps;
}

StepCase random_step(uint64_t seed) {
  Random random(seed);
  const std::vector<StepCase> families = family_steps();
  StepCase s = families[random.below(static_cast<int>(families.size()))];
  if (random.one_in(2)) choose_heads(s, random);
  s.seed = seed;
  s.rope.pairing = kPairings[random.below(2)];
  s.dtype = random.among({DType::bf16, DType::bf16, DType::f16, DType::f32});
  s.tokens = 1 + random.below(9);
  s.q_heads = 1 + random.below(9);
  s.kv_heads = random.among({1, 1, 3});
  const bool norms = seed % 2 == 0;
  s.q_norm = norms ? random_step_norm(random) : std::nullopt;
  s.k_norm = norms ? random_step_norm(random) : std::nullopt;
  s.v_norm = norms && s.v_dim != 0 ? random_step_norm(random) : std::nullopt;
  if (s.v_norm) s.v_norm->across_heads = false;
  s.write_k = !s.v_is_k && random.one_in(2);
  s.factor = random.among({Factor::none, Factor::none, Factor::per_token, Factor::per_head});
  s.fp8_q = random.one_in(3);
  s.q_token_scales = s.fp8_q && random.one_in(2);
  for (std::optional<DType>* cache : {&s.k_cache, &s.v_cache}) {
    *cache = random.among(
        {s.dtype, s.dtype, DType::f32, DType::f16, DType::bf16, DType::f8_e4m3, DType::f8_e5m2, DType::i8});
  }
  s.strided_k = random.one_in(5);
  s.strided_v = random.one_in(5);
  s.misalignment = random.one_in(6) ? 1 : 0;
  s.magnitude = random.among({1.0, 1.0, 100.0, 1e-3, 1e-5});
  return s;
}

}  // namespace ropekit::test
