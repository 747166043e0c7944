// Runs the single-file ropekit's rotation, fused step and shift on its reference back end, which needs no
// GPU.
#include <array>
#include <cmath>
#include <cstdio>
#include <ropekit/ropekit.hpp>

namespace {

using Pair = std::array<float, 2>;

bool is_turned_by(const Pair& pair, double angle) {
  return std::hypot(pair[0] - std::cos(angle), pair[1] - std::sin(angle)) < 1e-6;
}

template <class Call>
bool is_unavailable(const Call& call) {
  try {
    call();
  } catch (const ropekit::Error& error) {
    std::puts(error.what());
    return error.status() == ropekit::Status::unavailable;
  }
  return false;
}

}  // namespace

int main() try {
  using ropekit::DType;
  using ropekit::Tensor;
  const ropekit::Rope rope(
      {2, ropekit::Pairing::split_half, 1e4});  // Its one pair turns a radian a position.
  Pair q{1, 0}, k{1, 0}, cached{};
  int32_t position = 3, slot = 0;

  ropekit::RotateArgs rotation;
  rotation.q = Tensor(q.data(), DType::f32, {1, 1, 2});
  rotation.positions = Tensor(&position, DType::i32, {1});
  ropekit::rotate(rope, rotation, ropekit::Reference{});

  ropekit::RotateAndCacheArgs step;
  step.k = Tensor(k.data(), DType::f32, {1, 1, 2});
  step.positions = rotation.positions;
  step.cache.k = Tensor(cached.data(), DType::f32, {1, 1, 1, 2});
  step.slots = Tensor(&slot, DType::i32, {1});
  ropekit::rotate_and_cache(rope, step, ropekit::Reference{});

  ropekit::ShiftArgs move;
  move.k = step.cache.k;
  move.delta = -2;
  ropekit::shift(rope, move, ropekit::Reference{});

  const bool right = is_turned_by(q, 3) && is_turned_by(k, 3) && is_turned_by(cached, 1);
  const bool refuses = is_unavailable([&] { ropekit::rotate(rope, rotation, ropekit::Host{}); }) &&
                       is_unavailable([] { return ropekit::Rope::from_config_json("{}"); });
  return right && refuses ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
