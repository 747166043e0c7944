// The norm and rotation of image and video models on the CPU.
#include <cstring>

#include "bench/rotate/cpu_contest.hpp"
#include "bench/support/passes.hpp"

namespace ropekit::bench {
namespace {

// An image or video model's call: its norm, its own f32 table with each entry twice, and separate outputs.
struct ImageModel {
  const char* name;
  Shape shape;
  bool across_heads = false;
  bool layer_norm = false;
};

void add_image_model(const ImageModel& model, bool backward) {
  const Shape shape = model.shape;
  const auto body = [=](benchmark::State& state, Workload& work) {
    const int64_t dim = shape.head_dim, channels = (model.across_heads ? shape.q_heads : 1) * dim;
    const Buffer table(DType::f32, {2, shape.tokens, dim}), weight(shape.dtype, {channels});
    const auto half = [&](int which) {
      return Tensor(byte_at(table.tensor, which * table.bytes / 2), DType::f32, {shape.tokens, dim / 2},
                    {dim, 2});
    };
    const Workload out(shape, to_host);
    RotateArgs args{.q = work.q, .k = work.k, .q_out = out.q, .k_out = out.k, .cos = half(0), .sin = half(1)};
    if (model.layer_norm) {
      args.q_layer_norm = args.k_layer_norm = LayerNorm{weight.tensor, weight.tensor};
    } else {
      args.q_norm = args.k_norm = RmsNorm{.weight = weight.tensor, .across_heads = model.across_heads};
    }
    const Rope rope = shape.rope();
    const int64_t bytes = work.qk_bytes();
    const std::vector<Rival> copies{
        {"copy", on_cpu(bytes, [&] { std::memcpy(out.q.data, work.q.data, bytes); })},
        {"streaming_copy", on_cpu(bytes, [&] { streaming_copy(out.q.data, work.q.data, bytes); })}};
    if (!backward)
      return contest(state, 2 * bytes, on_cpu(bytes, [&] { rotate(rope, args, Host{}); }), copies);

    const Workload upstream(shape, to_host);
    const Buffer sums(DType::f32, {4, channels});
    const auto sum = [&](int which) {
      return which < 2 || model.layer_norm
                 ? Tensor(byte_at(sums.tensor, which * sums.bytes / 4), DType::f32, {channels})
                 : Tensor();
    };
    BackwardArgs gradients{args, {upstream.q, out.q, sum(0), sum(2)}, {upstream.k, out.k, sum(1), sum(3)}};
    std::vector<char> scratch(rotate_backward_size(rope, gradients, Host{}));
    gradients.scratch = scratch.data();
    gradients.scratch_bytes = scratch.size();
    contest(state, 3 * bytes, on_cpu(bytes, [&] { rotate_backward(rope, gradients, Host{}); }), copies);
  };
  add(std::string("image/") + model.name + (backward ? "/backward" : "/forward"), shape, body);
}

const bool registered = [] {
  for (const ImageModel& model :
       {ImageModel{"flux", {4608, 24, 24, 128, DType::bf16, Pairing::interleaved}},
        {"wan", {32760, 40, 40, 128, DType::bf16, Pairing::interleaved}, true},
        {"cogvideox", {17550, 48, 48, 64, DType::bf16, Pairing::interleaved}, false, true}}) {
    for (const bool backward : {false, true}) add_image_model(model, backward);
  }
  return true;
}();

}  // namespace
}  // namespace ropekit::bench
