#include "tests/support/staged_call.hpp"

#include <algorithm>
#include <numeric>

namespace ropekit::test {
namespace {

constexpr int kGuardElements = 16;  // Elements, so that the guard keeps any alignment.
constexpr int kSpareTableRows = 51;
constexpr int kBlockSize = 3;

}  // namespace

StagedCall::StagedCall(const Device& device, const Scenario& scenario, bool unrounded)
    : rope(scenario.rope), s_(scenario), unrounded_(unrounded), random_(scenario.seed), workspace_(device) {
  const int batch = std::max(s_.batch, 1);
  const auto input = [&](int heads) {
    const Placed placed =
        place(s_.dtype, s_.layout, s_.misalignment, batch, s_.seq, heads, rope.head_dim(), true);
    for (int64_t i = 0; s_.mean != 0 && heads != 0 && i < placed.array->size(); ++i)
      placed.array->set(i, rounded(s_.dtype, placed.array->get(i) + s_.mean));
    return placed;
  };
  const auto output = [&](int heads) {
    return place(s_.out_dtype.value_or(s_.dtype), *s_.out_layout, s_.out_misalignment, batch, s_.seq, heads,
                 rope.head_dim(), false);
  };
  q = q_out = input(s_.q_heads);
  k = k_out = input(s_.k_heads);
  const bool moves_k = s_.out_layout && s_.call == Call::rotate;
  if (s_.out_layout) q_out = output(s_.q_heads);
  if (moves_k) k_out = output(s_.k_heads);
  options_.q_out_scale = stage_scales(q_out_scales, s_.q_heads, s_.out_scale);
  options_.k_out_scale = stage_scales(k_out_scales, s_.k_heads, s_.out_scale && moves_k);
  if (s_.table) stage_table();
  stage_norm(s_.q_norm, s_.q_heads, options_.q_norm, options_.q_layer_norm);
  stage_norm(s_.k_norm, s_.k_heads, options_.k_norm, options_.k_layer_norm);
  if (s_.call == Call::cache) stage_cache();
  if (s_.call == Call::shift_slots) {
    stage_slots(random_.between(1, batch * s_.seq), batch * s_.seq);
    stage_positions(0, static_cast<int>(slots.size()));
  } else {
    stage_positions(s_.batch, s_.seq);
  }
}

RotateArgs StagedCall::rotation() const {
  RotateArgs args = options_;
  args.q = activation(q);
  args.k = activation(k);
  args.positions = positions_;
  if (s_.out_layout) args.q_out = activation(q_out);
  args.k_out = activation(k_out);
  args.inverse = s_.inverse;
  return args;
}

void StagedCall::stage_gradients() {
  for (const int which : {0, 1}) {
    const int heads = which == 0 ? s_.q_heads : s_.k_heads;
    output_gradients_[which] = place(s_.dtype, s_.cache_layout, s_.misalignment, std::max(s_.batch, 1),
                                     s_.seq, heads, rope.head_dim(), true);
    const std::optional<NormChoice>& norm = which == 0 ? s_.q_norm : s_.k_norm;
    if (!norm) continue;
    const auto room = [&] {
      return &workspace_.array(unrounded_ ? DType::f64 : DType::f32,
                               (norm->across_heads ? heads : 1) * rope.head_dim() + 1);
    };
    if (norm->gain != Gain::none) channel_gradients[which][0] = room();
    if (norm->f32_bias) channel_gradients[which][1] = room();
  }
}

uint32_t StagedCall::run_backward() {
  const auto gradients = [this](int which, const Placed& of_input) {
    const auto view = [](const Array* array) {
      return array != nullptr ? array->view({array->size() - 1}) : Tensor();
    };
    return Gradients{activation(output_gradients_[which]), activation(of_input),
                     view(channel_gradients[which][0]), view(channel_gradients[which][1])};
  };
  BackwardArgs args{rotation(), gradients(0, q_out), gradients(1, k_out)};
  args.scratch_bytes = rotate_backward_size(rope, args, workspace_.backend());
  args.scratch = workspace_.array(DType::i8, static_cast<int64_t>(args.scratch_bytes)).list().data;
  return workspace_.run([&](const Backend& backend) { rotate_backward(rope, args, backend); });
}

uint32_t StagedCall::run() {
  const bool flat = s_.batch == 0;
  return workspace_.run([&](const Backend& backend) {
    const RotateArgs a = rotation();
    if (s_.call == Call::rotate) {
      rotate(rope, a, backend);
    } else if (s_.call == Call::cache) {
      rotate_and_cache(rope,
                       {a.q, a.k, activation(v), positions_, cache_, slot_list_, a.table, a.q_norm, a.k_norm,
                        a.cos, a.sin, a.q_layer_norm, a.k_layer_norm, a.q_out, a.q_out_scale},
                       backend);
    } else {
      Tensor deltas;
      static_cast<ropekit_tensor&>(deltas) = positions_.ids;
      shift(rope, {tensor(k, flat), positions_.start, deltas, slot_list_}, backend);
    }
  });
}

// A position may be the sum of a random one, a start and the token's index.
int StagedCall::table_rows() const { return kSpareTableRows + std::max(s_.seq + 5, 45); }

Placed StagedCall::place(DType dtype, Layout layout, int misalignment, int batch, int seq, int heads, int dim,
                         bool filled) {
  if (heads == 0) return {};
  const int64_t head = layout == Layout::padded ? dim + 1 : dim;
  const int64_t token = (layout == Layout::packed ? heads + 1 : heads) * head;
  const int64_t size = batch * seq * token;
  Placed placed{
      nullptr, kGuardElements + misalignment, {batch, seq, heads, dim}, {seq * token, token, head, 1}};
  int64_t* strides = placed.strides;
  if (layout == Layout::bhsd) std::tie(strides[1], strides[2]) = std::pair(head, seq * head);
  if (layout == Layout::sbhd) std::tie(strides[0], strides[1]) = std::pair(token, batch * token);
  if (layout == Layout::reversed) {
    placed.first += size - head;
    std::transform(strides, strides + 3, strides, std::negate<>());
  }
  const int64_t total = size + misalignment + 2 * kGuardElements;
  placed.array = filled ? &random_values(dtype, total, s_.magnitude, true)
                        : &workspace_.array(unrounded_ ? DType::f64 : dtype, total);
  return placed;
}

Tensor StagedCall::tensor(const Placed& placed, bool flat) const {
  if (placed.array == nullptr) return {};
  const auto& [array, first, shape, strides] = placed;
  if (!flat)
    return array->view({shape[0], shape[1], shape[2], shape[3]}, {strides[0], strides[1], strides[2], 1},
                       first);
  if (strides[2] == shape[3] && s_.seed % 2 == 0)
    return array->view({shape[1], shape[2] * shape[3]}, {strides[1], 1}, first);
  return array->view({shape[1], shape[2], shape[3]}, {strides[1], strides[2], 1}, first);
}

Tensor StagedCall::activation(const Placed& placed) const { return tensor(placed, s_.batch == 0); }

// Rows have any length up to 1, so that a norm cannot assume that the rotation keeps lengths.
void StagedCall::stage_table() {
  const int pairs = rope.rotary_dim() / 2, rows = table_rows(), row = table_stride();
  if (s_.table_form == TableForm::packed) {
    table = &random_values(*s_.table, rows * row, 0.7, false);
    options_.table = table->view({rows, 2 * pairs}, {row, 1});
    return;
  }
  const int heads = s_.table_form == TableForm::per_head ? std::max(s_.q_heads, s_.k_heads) : 1;
  const int step = s_.table_form == TableForm::repeated ? 2 : 1;
  // The two have different strides, so that mixing them up shows.
  for (const auto& [half, stride] : {std::pair(&options_.cos, row), std::pair(&options_.sin, row + 8)}) {
    const Array& values = random_values(*s_.table, rows * heads * stride, 0.7, false);
    *half = s_.table_form == TableForm::per_head
                ? values.view({rows, heads, pairs}, {stride, rows * stride, 1})
                : values.view({rows, pairs}, {stride, step});
  }
}

Array& StagedCall::random_values(DType dtype, int64_t size, double magnitude, bool widens) {
  const bool widened = unrounded_ && widens;
  Array& array = workspace_.array(widened ? DType::f64 : dtype, size);
  for (int64_t i = 0; i < size; ++i) {
    const double value = random_.real() * magnitude;
    array.set(i, widened ? rounded(dtype, value) : value);
  }
  return array;
}

// Every second entry is a gap, so a stride that is ignored shows.
Tensor StagedCall::indices(const std::vector<int64_t>& values, std::initializer_list<int64_t> shape,
                           std::optional<DType> fractional) {
  Array& array = workspace_.array(fractional.value_or(s_.index_dtype), 2 * std::ssize(values) - 1);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (fractional) {
      array.set(2 * i,
                static_cast<double>(values[i]) + random_.real() * random_.among({0.0, 1.0, 1.0, 1e-9}));
    } else {
      array.set_bits(2 * i, values[i]);
    }
  }
  Tensor view = array.view(shape);
  for (int64_t& stride : view.strides) stride *= 2;
  return view;
}

// Leaves room to add a start and an index.
int64_t StagedCall::random_position() {
  if (s_.table) return random_.below(kSpareTableRows);
  const int64_t far = (int64_t{1} << 31) - 100000;
  return random_.among<int64_t>({0, 0, random_.between(-100, 100), random_.between(-far, far), far});
}

void StagedCall::stage_positions(int batch, int seq) {
  const auto draw = [this](std::initializer_list<int64_t> shape) {
    std::vector<int64_t> values(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()));
    std::generate(values.begin(), values.end(), [this] { return random_position(); });
    return indices(values, shape, s_.fractional_ids);
  };
  positions_.start = random_.among({0, 0, 3});
  switch (s_.positions) {
    case PositionForm::start: positions_.start = random_position(); break;
    case PositionForm::offsets: positions_.offsets = draw({std::max(batch, 1)}); break;
    case PositionForm::ids:
      positions_.ids = batch == 0             ? draw({seq})
                       : batch == rope.axes() ? draw({1, batch, seq})
                                              : draw({batch, seq});
      break;
    case PositionForm::shared_ids: positions_.ids = random_.one_in(2) ? draw({seq}) : draw({1, seq}); break;
    case PositionForm::axis_ids:
      positions_.ids =
          batch == 0 ? draw({rope.axes(), seq}) : draw({rope.axes(), random_.among({1, batch}), seq});
      break;
    case PositionForm::ragged: {
      std::vector<int64_t> boundaries{0, seq};
      for (int cuts = random_.below(6); cuts > 0; --cuts) boundaries.push_back(random_.between(0, seq));
      std::sort(boundaries.begin(), boundaries.end());
      positions_.cu_seqlens = indices(boundaries, {std::ssize(boundaries)});
      if (!random_.one_in(4)) positions_.offsets = draw({std::ssize(boundaries) - 1});
    }
  }
}

void StagedCall::stage_slots(int64_t count, int64_t capacity) {
  slots.resize(capacity);
  std::iota(slots.begin(), slots.end(), 0);
  for (int64_t i = 0; i < count; ++i) {
    std::swap(slots[i], slots[random_.between(i, capacity - 1)]);
    if (i != 0 && random_.one_in(5)) slots[i] = random_.among({-1, -7});
  }
  slots.resize(count);
  slot_list_ = indices(slots, {count});
}

void StagedCall::stage_cache() {
  const int tokens = std::max(s_.batch, 1) * s_.seq;
  const int blocks = tokens / kBlockSize + 2;
  const DType dtype = s_.fp8.value_or(s_.dtype);
  v = place(s_.dtype, s_.layout, s_.misalignment, std::max(s_.batch, 1), s_.seq, s_.v_heads, s_.v_dim, true);
  k_cache = place(dtype, s_.cache_layout, s_.out_misalignment, blocks, kBlockSize, s_.k_heads,
                  rope.head_dim(), false);
  v_cache =
      place(dtype, s_.cache_layout, s_.out_misalignment, blocks, kBlockSize, s_.v_heads, s_.v_dim, false);
  cache_ = {tensor(k_cache, false), tensor(v_cache, false),
            stage_scales(k_scales, s_.k_heads, s_.fp8 && !s_.token_scales),
            stage_scales(v_scales, s_.v_heads, s_.fp8 && !s_.token_scales)};
  const auto stage_token_scales = [&](Placed& scales, int heads) {
    if (!s_.token_scales || heads == 0 || unrounded_) return Tensor();
    scales = place(DType::f32, s_.cache_layout, 0, blocks, kBlockSize, heads, 1, false);
    return scales.array->view({blocks, kBlockSize, heads},
                              {scales.strides[0], scales.strides[1], scales.strides[2]}, scales.first);
  };
  cache_.k_token_scales = stage_token_scales(k_token_scales, s_.k_heads);
  cache_.v_token_scales = stage_token_scales(v_token_scales, s_.v_heads);
  const int64_t count = random_.one_in(3) ? random_.between(1, tokens) : tokens;
  const bool looks_like_one_axis = s_.batch > 1 && (count == s_.seq || count == s_.batch);
  stage_slots(looks_like_one_axis ? tokens : count, blocks * kBlockSize);
  if (s_.batch != 0 && std::ssize(slots) == tokens && s_.seed % 2 == 0)
    slot_list_ = indices(slots, {s_.batch, s_.seq});
}

void StagedCall::stage_norm(const std::optional<NormChoice>& choice, int heads, std::optional<RmsNorm>& rms,
                            std::optional<LayerNorm>& layer) {
  if (!choice) return;
  const int channels = (choice->across_heads ? heads : 1) * rope.head_dim();
  const auto per_channel = [&](bool f32, double magnitude) {
    const int skip = s_.aligned_extras ? 0 : random_.among({0, 0, 0, 0, 1});
    return random_values(f32 ? DType::f32 : s_.dtype, skip + channels, magnitude, true)
        .view({channels}, {}, skip);
  };
  const double eps = random_.among({1e-6, 1e-5, 0.25});
  const Tensor weight = choice->gain != Gain::none ? per_channel(choice->f32_weight, 2) : Tensor();
  if (choice->layer_norm) {
    layer = LayerNorm{weight, choice->f32_bias ? per_channel(*choice->f32_bias, 0.5) : Tensor(), eps};
  } else {
    rms = RmsNorm{weight, eps, choice->gain, choice->after_rotation, choice->across_heads};
  }
}

// An f64 cache takes no scale, so whoever reads it divides.
Tensor StagedCall::stage_scales(std::vector<double>& scales, int heads, bool scaled) {
  scales.assign(heads, 1);
  if (!scaled || heads == 0) return {};
  for (int h = 0; h < heads; ++h) {
    const bool drawn = h == 0 || s_.scale_per_head;
    scales[h] = drawn ? rounded(DType::f32, (1.5 + random_.real()) * random_.among({1.0, 0.01})) : scales[0];
  }
  const Array& array = workspace_.array_of(DType::f32, scales);
  return unrounded_          ? Tensor()
         : s_.scale_per_head ? array.list()
         : s_.seed % 2 == 0  ? array.view({})
                             : array.view({1});
}

}  // namespace ropekit::test
