#include "kernels/rotate/call.hpp"
#include "tests/support/random.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

RopeOptions random_rope(Random& random) {
  RopeOptions rope{.pairing = kPairings[random.below(2)]};
  // Multiples of 16 reach the widest kernels, which arbitrary sizes seldom would.
  const int grain = random.among({2, 8, 16, 16});
  rope.rotary_dim = grain * static_cast<int>(random.between(1, (random.one_in(10) ? 512 : 144) / grain));
  rope.rotary_offset = random.one_in(3) ? grain / 2 * random.below(9) : 0;
  rope.head_dim =
      rope.rotary_offset + rope.rotary_dim + (random.one_in(3) ? grain / 2 * random.below(25) : 0);
  rope.attention_factor = random.one_in(2) ? 1 : 1.25 + random.real() / 2;
  if (random.one_in(4)) {
    for (int i = 0; i < rope.rotary_dim / 2; ++i)
      rope.inv_freq.push_back(random.real() * random.among({0, 1, 1, 1024}));
  } else {
    rope.theta = random.among({1e2, 1e4, 5e5, 1e7});
  }
  const int axes = random.among({1, 1, 2, 3, 4});
  for (int i = 0; i < rope.rotary_dim / 2; ++i) rope.pair_axis.push_back(random.below(axes));
  return rope;
}

Layout random_layout(Random& random) {
  return random.among({Layout::bshd, Layout::bshd, Layout::bhsd, Layout::bhsd, Layout::sbhd, Layout::packed,
                       Layout::packed, Layout::padded, Layout::reversed});
}

std::optional<NormChoice> random_norm(Random& random) {
  if (random.one_in(5)) return {};
  return NormChoice{random.among({Gain::weight, Gain::one_plus_weight, Gain::none}), random.one_in(2),
                    random.one_in(2)};
}

}  // namespace

Scenario random_scenario(Call call, bool norms, uint64_t seed) {
  Random random(seed);
  Scenario s{.rope = random_rope(random), .call = call, .dtype = kFloatDTypes[random.below(3)], .seed = seed};
  s.batch = random.below(4);
  s.seq = 1 + random.below(random.one_in(8) ? 40 : 5);
  s.q_heads = random.below(s.seq > 5 ? 4 : 11);
  s.k_heads = s.q_heads != 0 && call == Call::rotate && random.one_in(5) ? 0 : 1 + random.below(6);
  s.layout = random_layout(random);
  s.misalignment = random.among({0, 0, 0, 0, 0, 1, 2, 4});
  s.index_dtype = random.among({DType::i32, DType::i64});
  s.positions = random.among({PositionForm::start, PositionForm::ids, PositionForm::shared_ids,
                              PositionForm::axis_ids, PositionForm::axis_ids});
  s.magnitude = random.among({1.0, 1.0, 100.0, 1e-3});
  if (call == Call::shift || call == Call::shift_slots) {
    s.q_heads = 0;
    if (call == Call::shift_slots) s.batch += 1;
    if (random.one_in(3)) s.dtype = kFp8DTypes[random.below(2)];
    return s;
  }
  if (random.one_in(3)) s.positions = s.batch == 0 ? PositionForm::ragged : PositionForm::offsets;
  if (random.one_in(4)) s.table = kFloatDTypes[random.below(3)];
  if (norms && s.q_heads != 0) s.q_norm = random_norm(random);
  if (norms && s.k_heads != 0) s.k_norm = random_norm(random);
  if (call == Call::rotate) {
    s.inverse = random.one_in(3) && !norms;
    if (random.one_in(3)) s.out_layout = random_layout(random);
    s.out_misalignment = random.among({0, 0, 0, 1, 4});
    return s;
  }
  if (random.one_in(2)) s.fp8 = kFp8DTypes[random.below(2)];
  s.cache_layout = random_layout(random);
  s.v_heads = random.among({0, 1, s.k_heads, s.k_heads});
  s.v_dim = random.among({s.rope.head_dim, s.rope.head_dim, 8, 200, 37});
  s.scale_per_head = random.one_in(2);
  return s;
}

Scenario random_model_scenario(Call call, bool prefill, uint64_t seed) {
  Scenario s = random_scenario(call, seed % 2 == 0, seed);
  Random random(~seed);
  const int head_dim =
      prefill ? random.among({16, 64, 80, 96, 128}) : random.among({16, 64, 80, 96, 128, 192, 256, 512});
  s.rope.head_dim = head_dim;
  s.rope.rotary_dim = random.one_in(3) ? 16 * static_cast<int>(random.between(1, head_dim / 16)) : head_dim;
  s.rope.rotary_offset = random.one_in(2) ? head_dim - s.rope.rotary_dim : 0;
  s.rope.theta = 5e5;
  s.rope.inv_freq = {};
  s.rope.pair_axis.resize(random.one_in(3) ? s.rope.rotary_dim / 2 : 0);
  s.dtype = random.among({DType::f16, DType::bf16, call == Call::rotate ? DType::f32 : DType::bf16});
  if (s.table) s.table = random.among({DType::f32, s.dtype});
  for (Layout* layout : {&s.layout, &s.cache_layout, s.out_layout ? &*s.out_layout : &s.layout}) {
    if (*layout == Layout::padded) *layout = Layout::packed;
  }
  s.misalignment = s.out_misalignment = 0;
  s.aligned_extras = true;
  s.v_dim = s.v_heads == 1 ? random.among({1, 3}) * head_dim : random.among({head_dim, 16});
  if (!prefill) return s;
  // Many sequences of one token are a large decode batch.
  s.batch = s.positions == PositionForm::ragged ? 0 : random.among({0, 0, 2, 259});
  s.seq = s.batch == 259 ? 1 : static_cast<int>(random.between(257, 270)) / std::max(s.batch, 1) + 1;
  return s;
}

Scenario filling(const Device& device, Scenario s) {
  const detail::gpu::Tuning tuning;
  const int warps =
      device.is_cuda() ? device.transport->multiprocessors() * tuning.decode_warps_per_multiprocessor : 0;
  // Each of Q and K takes at least one warp for each token.
  const int tokens = 3 + std::max(tuning.decode_tokens, warps / (s.q_heads != 0 && s.k_heads != 0 ? 2 : 1));
  if (s.seq == 1 && s.batch > 1) {
    s.batch = std::max(s.batch, tokens);
  } else {
    s.seq = std::max(s.seq, tokens / std::max(s.batch, 1) + 1);
  }
  return s;
}

Scenario with_random_diffusion_features(Scenario s) {
  Random random(s.seed + 77);
  const bool has_ids = s.positions == PositionForm::ids || s.positions == PositionForm::shared_ids ||
                       s.positions == PositionForm::axis_ids;
  if (!s.table && has_ids && random.one_in(2)) s.fractional_ids = random.among({DType::f32, DType::f64});
  if (!s.fractional_ids && !s.table && random.one_in(3)) s.table = random.among({DType::f32, s.dtype});
  s.table_form = random.among({TableForm::apart, TableForm::repeated, TableForm::per_head});
  if (s.table && s.table_form == TableForm::per_head && s.q_heads != 0 && s.k_heads != 0)
    s.q_heads = s.k_heads;
  for (std::optional<NormChoice>* norm : {&s.q_norm, &s.k_norm}) {
    if (!*norm || random.one_in(4)) continue;
    NormChoice& choice = **norm;
    choice.after_rotation = false;
    (random.one_in(2) ? choice.across_heads : choice.layer_norm) = true;
    if (!choice.layer_norm) continue;
    if (choice.gain == Gain::one_plus_weight) choice.gain = Gain::weight;
    if (!random.one_in(3)) choice.f32_bias = random.one_in(2);
  }
  return s;
}

Scenario with_random_formats(Scenario s) {
  Random random(s.seed + 99);
  if (s.call == Call::cache && !random.one_in(4)) {
    s.fp8 = random.among({DType::i8, DType::f8_e4m3});
    s.token_scales = true;
    if (random.one_in(2)) return s;
  }
  s.out_layout = s.aligned_extras ? Layout::bhsd : random_layout(random);
  s.out_dtype = random.among({DType::f8_e4m3, DType::f8_e4m3, DType::f8_e5m2});
  s.out_scale = !random.one_in(4);
  s.scale_per_head = random.one_in(2);
  return s;
}

std::ostream& operator<<(std::ostream& stream, const Scenario& s) {
  return stream << "seed " << s.seed << ": call " << static_cast<int>(s.call) << ", " << name(s.dtype) << " ["
                << s.batch << ", " << s.seq << ", " << s.q_heads << '+' << s.k_heads << ", "
                << s.rope.head_dim << "], rotary " << s.rope.rotary_dim << " from " << s.rope.rotary_offset
                << ", pairing " << static_cast<int>(s.rope.pairing) << ", layout "
                << static_cast<int>(s.layout) << '+' << s.misalignment << ", positions "
                << static_cast<int>(s.positions);
}

}  // namespace ropekit::test
