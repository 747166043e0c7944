// A C++17 program that follows the manual, on the host and reference back ends.
//
// Aggregates are filled by position on purpose, so that a field added anywhere but last breaks this program.
#include <cmath>
#include <cstdio>
#include <ropekit/device.cuh>
#include <ropekit/ropekit.hpp>
#include <stdexcept>
#include <string>

using namespace ropekit;

namespace {

void check(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken: ") + promise);
}

bool near(double value, double expected) { return std::abs(value - expected) < 2e-6; }

void build_ropes(const Rope& rope) {
  check(rope.inv_freq() == std::vector{0.5, 0.25} && rope.scheme() == Scheme::linear, "the options");
  check(Rope::deserialize(rope.serialize()) == rope && rope.rotary_only() == rope, "serialization");
  check(Rope::from_parameters({4, Pairing::split_half, 4}, R"({"type": "linear", "factor": 2})") == rope,
        "from_parameters");
  const Rope llama = Rope::from_config_json(R"({"model_type": "llama"})", {"", 0, Pairing::interleaved});
  check(llama.head_dim() == 128 && llama.pairing() == Pairing::interleaved, "from_config_json");
  check(mrope_pair_axis(MropeLayout::blocks, {1, 2}) == std::vector{0, 1, 1}, "mrope_pair_axis");
}

void rotate_keys(const Rope& rope, const Backend& backend) {
  float k[4] = {1, 0, 0, 0};
  const Tensor keys(k, DType::f32, {1, 1, 4});
  rotate(rope, {{}, keys, 2}, backend);
  check(near(k[0], std::cos(1)) && near(k[2], std::sin(1)), "rotate");
  shift(rope, {keys, 2}, backend);
  check(near(k[2], std::sin(2)), "shift");
  permute(rope, {keys, Pairing::interleaved, -1}, backend);
  check(near(k[1], std::sin(2)), "permute");
  write_table(rope, {Tensor(k, DType::f32, {1, 4}), 4}, backend);
  check(near(k[3], std::sin(1)), "write_table");

  float unnormed[4] = {6, 0, 0, 0};
  const int32_t slot = 0;
  rotate_and_cache(rope,
                   {{},
                    Tensor(unnormed, DType::f32, {1, 1, 4}),
                    {},
                    2,
                    {Tensor(k, DType::f32, {1, 1, 1, 4})},
                    Tensor(&slot, DType::i32, {1}),
                    {},
                    std::nullopt,
                    RmsNorm{{}, 1e-9, Gain::none, false}},
                   backend);
  check(near(k[2], 2 * std::sin(1)), "rotate_and_cache");
}

void measure_decay(const Rope& rope, const Backend& backend) {
  const ScoreOptions options{2, 0, {}, {}, false, false, 0.5};
  float values[2] = {};
  scores(rope, {options, Tensor(values, DType::f32, {2})}, backend);
  check(near(values[1], std::cos(0.5) + std::cos(0.25)), "scores");
  buckets(rope, {options, 2, {}, {}, Tensor(values, DType::f32, {1})}, backend);
  check(near(values[0], 1 + values[1] / 2), "buckets");
  int64_t distance = 0;
  first_negative(rope, {99, &distance}, backend);
  check(distance == 5, "first_negative");
  check(smallest_theta({4, 0, 2}, backend) == 100.0, "smallest_theta");
  check(near(decay_bound(rope, {0})[0], 1.5), "decay_bound");
}

void use_the_device_header(const Rope& rope) {
  const DeviceRope on_device(rope);
  float head[4] = {0, 1, 0, 0};
  DeviceRope::rotate(head[on_device.x_channel(1)], head[on_device.y_channel(1)], on_device.angle(1, 4));
  check(near(head[1], std::cos(1)) && near(head[3], std::sin(1)), "DeviceRope");

  Status status = Status::internal_error;
  try {
    const DeviceRope too_wide(Rope({2 * ROPEKIT_MAX_ROTARY_DIM, Pairing::split_half, 4}));
  } catch (const Error& refusal) {
    status = refusal.status();
  }
  check(status == Status::invalid_argument, "a Rope that DeviceRope cannot hold is refused");
}

}  // namespace

int main() try {
  const Rope rope({4, Pairing::split_half, 4, 0, 0, {}, 0, {}, LinearScaling{2}, 0});
  build_ropes(rope);
  for (const Backend& backend : {Backend(Host{1, nullptr, nullptr, Simd::best}), Backend(Reference{})}) {
    rotate_keys(rope, backend);
    measure_decay(rope, backend);
  }
  use_the_device_header(rope);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
