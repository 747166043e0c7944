// Times SGLang's and vLLM's kernels beside ours, on a GPU. Ours reads the same table as the peer, and the
// rival `own_angles` is ours without one. Python reaches FlashInfer, so bench/compare times that.
#include <bit>
#include <cmath>
#include <numeric>

#include "bench/peers/peers.hpp"
#include "bench/support/contest.hpp"
#include "bench/support/gpu_timing.hpp"

namespace ropekit::bench {
namespace {

constexpr int64_t kBlockSize = 16;

struct Job {
  const char* name;
  const char* peer;
  DType table;
  std::optional<DType> cache;
  bool norms;
};

// A layer's packed Q, K and V on the GPU, with all else that a job needs.
class Layer {
 public:
  Layer(const Job& job, const Shape& shape) {
    const int64_t tokens = shape.tokens, q_heads = shape.q_heads, k_heads = shape.k_heads,
                  dim = shape.head_dim;
    const Tensor qkv = random(DType::bf16, {tokens, q_heads + 2 * k_heads, dim});
    std::vector<int64_t> counting(tokens);
    std::iota(counting.begin(), counting.end(), 0);
    const Tensor ids(keep(counting), DType::i64, {tokens});
    args = {qkv.slice(1, 0, q_heads), qkv.slice(1, q_heads, k_heads),
            qkv.slice(1, q_heads + k_heads, k_heads), ids};
    args.table = random(job.table, {tokens, dim});
    write_table(shape.rope(), {args.table}, Cuda{});
    if (job.norms) args.q_norm = args.k_norm = RmsNorm{random(DType::bf16, {dim})};
    traffic = 2 * shape.bytes_of(shape.q_heads + shape.k_heads);
    if (!job.cache) return;

    const int64_t blocks = (tokens + kBlockSize - 1) / kBlockSize;
    const std::vector<char> zeros(blocks * kBlockSize * k_heads * dim * size_of(*job.cache));
    for (Tensor* rows : {&args.cache.k, &args.cache.v})
      *rows = Tensor(keep(zeros), *job.cache, {blocks, kBlockSize, k_heads, dim});
    if (size_of(*job.cache) == 1)
      args.cache.k_scale = args.cache.v_scale = Tensor(keep(std::vector{0.3F}), DType::f32, {1});
    args.slots = ids;
    traffic += shape.bytes_of(shape.k_heads) * (1 + size_of(*job.cache));
  }

  [[nodiscard]] std::vector<float> qkv() const {
    std::vector<uint16_t> bits(args.q.shape[0] * args.q.strides[0]);
    from_gpu(bits.data(), args.q.data, bits.size() * sizeof(uint16_t));
    std::vector<float> values(bits.size());
    for (size_t i = 0; i < bits.size(); ++i) values[i] = std::bit_cast<float>(uint32_t{bits[i]} << 16);
    return values;
  }

  RotateAndCacheArgs args;
  int64_t traffic = 0;

 private:
  template <class T>
  void* keep(const std::vector<T>& values) {
    return memory_.emplace_back(to_gpu(values.data(), values.size() * sizeof(T))).get();
  }

  Tensor random(DType dtype, std::initializer_list<int64_t> extents) {
    Tensor tensor(nullptr, dtype, extents);
    tensor.data = keep(random_values(dtype, tensor.shape[0] * tensor.strides[0]));
    return tensor;
  }

  std::vector<Memory> memory_;
};

Launches our_launches(const Shape& shape, const RotateAndCacheArgs& args) {
  return [args, rope = shape.rope()](void* stream) {
    if (args.cache.k.data != nullptr) return rotate_and_cache(rope, args, Cuda{stream});
    rotate(rope, {.q = args.q, .k = args.k, .positions = args.positions, .table = args.table}, Cuda{stream});
  };
}

// Whether the peer leaves Q and K as we do. Values reach about 12, and vLLM rounds to bf16 after its norm
// too.
bool agrees(const Job& job, Shape shape) {
  shape.tokens = std::min<int64_t>(shape.tokens, 2048);
  const Layer ours(job, shape), theirs(job, shape);
  our_launches(shape, ours.args)(nullptr);
  launch_peer(job.peer, theirs.args, nullptr);
  return std::ranges::equal(ours.qkv(), theirs.qkv(),
                            [](float a, float b) { return std::abs(a - b) <= 0.25F; });
}

void compete(benchmark::State& state, const Job& job, const Shape& shape) {
  if (!agrees(job, shape)) return state.SkipWithError("the peer does not give our result");
  const Layer layer(job, shape);
  RotateAndCacheArgs without_table = layer.args;
  without_table.table = {};
  // Up to 256 tokens a call is bound by latency, and is timed as an engine's decode step would run it.
  const auto timed = [&](const Launches& launches) {
    return shape.tokens <= 256 ? from_graph(launches) : with_cold_cache(launches);
  };
  contest(state, layer.traffic, timed(our_launches(shape, layer.args)),
          {{job.peer, timed([&](void* stream) { launch_peer(job.peer, layer.args, stream); })},
           {"own_angles", timed(our_launches(shape, without_table))}});
}

const bool registered = [] {
  for (const Job& job : {Job{"rotate", "sglang", DType::f32, {}, false},
                         Job{"store", "sglang", DType::f32, DType::bf16, false},
                         Job{"fused", "vllm", DType::bf16, DType::bf16, true},
                         Job{"fused_fp8", "vllm", DType::bf16, DType::f8_e4m3, true}}) {
    for (const int64_t tokens : {1, 32, 256, 2048, 8192, 32768}) {
      const Shape shape{tokens};
      add_contest(std::string(job.name).append("/") + shape.name(),
                  [=](benchmark::State& state) { compete(state, job, shape); });
    }
  }
  return true;
}();

}  // namespace
}  // namespace ropekit::bench
