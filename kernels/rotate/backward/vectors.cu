// The backward pass for the shapes of real models. host/reference/backward.cpp gives the formulas.
//
// A block holds one token at a time. Each team of a warp takes two heads, and each thread a share of both.
#include "kernels/rotate/any_angle.cuh"
#include "kernels/rotate/backward/params.cuh"
#include "kernels/rotate/norm.cuh"

namespace ropekit::detail::gpu {

// Subtracts the mean of a team's values. A second pass takes off what the rounded mean has left, so that
// values far from zero keep their digits. The whole warp must call this.
template <int kCount, int kPasses = 2>
static __device__ __forceinline__ void subtract_mean(float* values, int rank, int team_size,
                                                     float one_over_channels) {
  ROPEKIT_NO_UNROLL
  for (int pass = 0; pass < kPasses; ++pass) {
    float sum = values[0];
    ROPEKIT_UNROLL
    for (int i = 1; i < kCount; ++i) sum += values[i];
    const float mean = sum_over_team(sum, rank, team_size) * one_over_channels;
    ROPEKIT_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] -= mean;
  }
}

template <class T, bool kInterleaved>
class BackwardThread {
 public:
  __device__ __forceinline__ explicit BackwardThread(const BackwardParams& p)
      : p_(p),
        operand_(p.operands[blockIdx.y]),
        norm_(operand_.norm),
        team_(threadIdx.x / p.plan.team_size),
        rank_(threadIdx.x % p.plan.team_size) {
    const Spec& spec = p.spec;
    first_head_ = (threadIdx.y * p.plan.teams + team_) * kBackwardHeads;
    heads_ = team_ < p.plan.teams ? operand_.heads - first_head_ : 0;
    rotates_ = rank_ * kWidth < spec.pairs;
    channel_ = rank_ * kWidth + (rotates_                  ? spec.rotary_offset
                                 : spec.rotary_offset == 0 ? spec.pairs
                                                           : -spec.pairs);
    gap_ = rotates_ ? spec.pairs : spec.head_dim / 2 - spec.pairs;
  }

  // Tokens take turns at two halves of shared memory, so that one barrier parts the writers from the readers.
  __device__ __forceinline__ void run_token(uint32_t batch, uint32_t seq, int half) {
    __shared__ Token tokens[2];
    Token& token = tokens[half];
    Packed inputs[kBackwardHeads] = {}, gradients[kBackwardHeads] = {};
    const char *in = share_in(operand_.in, batch, seq), *of_output = share_in(operand_.of_output, batch, seq);
    for_each_head<kBackwardHeads>(heads_, [&](int h) {
      if (norm_.order != NormOrder::none)
        inputs[h] = Packed::load(in + h * operand_.in.head_stride, gap_ * sizeof(T));
      gradients[h] = Packed::load(of_output + h * operand_.of_output.head_stride, gap_ * sizeof(T));
    });
    share_angles(batch, seq, token);
    char* of_input = share_in(operand_.of_input, batch, seq);
    const auto store = [&](int h, const float* values) {
      Packed::from(values).store(of_input + h * operand_.of_input.head_stride, gap_ * sizeof(T));
    };
    if (norm_.across_heads) return run_across_heads(inputs, gradients, token, store);

    __syncthreads();
    if (token.table_row < 0) return;
    for_each_head<kBackwardHeads>(kBackwardHeads, [&](int h) {
      float x[kValues], d[kValues];
      inputs[h].widen_to(x);
      gradients[h].widen_to(d);
      norm_.order == NormOrder::after_rotation ? rotate(h, x, token, false) : rotate(h, d, token, true);
      if (norm_.order != NormOrder::none) through_own_norm(h, x, d);
      if (norm_.order == NormOrder::after_rotation) rotate(h, d, token, true);
      if (h < heads_) store(h, d);
    });
  }

  // Leaves the block's row of each gradient in the scratch.
  __device__ __forceinline__ void store_sums() const {
    const int dim = p_.spec.head_dim;
    if (norm_.across_heads) {
      if (operand_.sums[0] == nullptr) return;
      float* row = operand_.sums[0] + (int64_t{blockIdx.x} * operand_.heads + first_head_) * dim;
      return for_each_head<kBackwardHeads>(heads_, [&](int h) { store_share(sums_[h], row + h * dim); });
    }
    __shared__ float of_team[kMaxBackwardWarps * kWarpLanes * kValues];
    const int threads = blockDim.y * kWarpLanes, teams = blockDim.y * p_.plan.teams;
    for_each_head<2>(2, [&](int kind) {
      if (operand_.sums[kind] == nullptr) return;
      __syncthreads();
      if (team_ < p_.plan.teams) store_share(sums_[kind], of_team + first_head_ / kBackwardHeads * dim);
      __syncthreads();
      for (int channel = threadIdx.y * kWarpLanes + threadIdx.x; channel < dim; channel += threads) {
        float total = 0;
        for (int team = 0; team < teams; ++team) total += of_team[team * dim + channel];
        operand_.sums[kind][int64_t{blockIdx.x} * dim + channel] = total;
      }
    });
  }

 private:
  static constexpr int kWidth = kVectorBytes / sizeof(T);
  static constexpr int kValues = 2 * kWidth;
  using Packed = PackedShare<T, kWidth>;

  struct Token {
    ShareAngles<kWidth> angles[kWarpLanes];
    float of_warp[2][kMaxBackwardWarps];
    int64_t table_row;  // It is -1 for a token that must be left alone.
  };

  [[nodiscard]] __device__ __forceinline__ PairRuns pair_runs() const {
    return PairRuns::of(p_.spec.pairs, kInterleaved, kWidth);
  }

  [[nodiscard]] __device__ __forceinline__ char* share_in(const Heads& view, uint32_t batch,
                                                          uint32_t seq) const {
    return view.at(batch, seq, first_head_) + channel_ * sizeof(T);
  }

  // The first threads work out an angle each, and the last one checks the positions.
  __device__ __forceinline__ void share_angles(uint32_t batch, uint32_t seq, Token& token) const {
    const unsigned thread = threadIdx.y * kWarpLanes + threadIdx.x, threads = blockDim.y * kWarpLanes;
    ROPEKIT_NO_UNROLL
    for (unsigned i = thread; i < static_cast<unsigned>(p_.plan.team_size * kWidth); i += threads) {
      const bool turns = i < static_cast<unsigned>(p_.spec.pairs) && !p_.source.per_head;
      token.angles[i / kWidth].of[i % kWidth] =
          turns ? any_angle(p_.spec, p_.source, batch, seq, 0,
                            pair_in_head<kWidth>(pair_runs(), i / kWidth, i % kWidth))
                : Angle{1, 0};
    }
    if (thread == threads - 1) token.table_row = table_row_if_usable(p_.source, batch, seq, p_.fault);
  }

  // The transposed rotation negates the sines. Plain channels are left as they are.
  __device__ __forceinline__ void rotate(int h, float* values, const Token& token, bool transposed) const {
    if (!rotates_) return;
    Angle angles[kWidth];
    if (p_.source.per_head && h < heads_) {
      load_head_angles<T, kWidth>(p_.source, token.table_row, first_head_ + h, pair_runs(), rank_,
                                  !p_.source.table_takes_vectors, angles);
    } else {
      std::memcpy(angles, &token.angles[rank_], sizeof angles);
    }
    ROPEKIT_UNROLL
    for (int j = 0; j < kWidth; ++j) angles[j].sin = transposed ? -angles[j].sin : angles[j].sin;
    rotate_share<kWidth>(values, angles, kInterleaved);
  }

  // Takes the norm's input `x`, and the gradient `d` of its output. It adds to the weight's sums, normalizes
  // `x`, and multiplies `d` by the gain. It returns the sum of their products.
  __device__ __forceinline__ float through_gain(unsigned first_channel, float scale, float* x, float* d,
                                                float* of_weight) const {
    float weights[kValues], products = 0;
    load_weights<T, kWidth>(norm_, {first_channel, first_channel + gap_}, weights);
    ROPEKIT_UNROLL
    for (int i = 0; i < kValues; ++i) {
      x[i] = multiply(x[i], scale);
      of_weight[i] = multiply_add(d[i], x[i], of_weight[i]);
      d[i] = multiply(d[i], weights[i] + norm_.weight_offset);
      products = multiply_add(d[i], x[i], products);
    }
    return products;
  }

  // Turns `d` into the gradient of the norm's input. The whole warp must call this.
  __device__ __forceinline__ void through_own_norm(int h, float* x, float* d) {
    const int team_size = p_.plan.team_size;
    const float share = operand_.one_over_channels;
    if (norm_.centered) subtract_mean<kValues>(x, rank_, team_size, share);
    const float scale =
        inverse_rms(sum_over_team(sum_of_squares<kValues>(x), rank_, team_size), share, norm_.eps);
    float products = 0;
    if (h < heads_) {
      if (norm_.centered) {
        ROPEKIT_UNROLL
        for (int i = 0; i < kValues; ++i) sums_[1][i] += d[i];
      }
      products = through_gain(channel_, scale, x, d, sums_[0]);
    }
    const float mean_dn = sum_over_team(products, rank_, team_size) * share;
    if (norm_.centered) subtract_mean<kValues, 1>(d, rank_, team_size, share);
    ROPEKIT_UNROLL
    for (int i = 0; i < kValues; ++i) d[i] = multiply(multiply_add(-x[i], mean_dn, d[i]), scale);
  }

  // The same in stages, with a sum over the block after each. The first one's barrier also publishes the
  // angles.
  template <class Store>
  __device__ __forceinline__ void run_across_heads(const Packed* inputs, const Packed* gradients,
                                                   Token& token, const Store& store) {
    float x[kValues], d[kBackwardHeads][kValues], squares = 0, products = 0;
    for_each_head<kBackwardHeads>(heads_, [&](int h) {
      inputs[h].widen_to(x);
      squares += sum_of_squares<kValues>(x);
    });
    const float scale =
        inverse_rms(sum_over_block(squares, token.of_warp[0]), operand_.one_over_channels, norm_.eps);
    if (token.table_row < 0) return;
    for_each_head<kBackwardHeads>(heads_, [&](int h) {
      inputs[h].widen_to(x);
      gradients[h].widen_to(d[h]);
      rotate(h, d[h], token, true);
      products += through_gain(channel_ + (first_head_ + h) * p_.spec.head_dim, scale, x, d[h], sums_[h]);
    });
    const float slope = sum_over_block(products, token.of_warp[1]) * operand_.one_over_channels * scale;
    for_each_head<kBackwardHeads>(heads_, [&](int h) {
      inputs[h].widen_to(x);
      ROPEKIT_UNROLL
      for (int i = 0; i < kValues; ++i) x[i] = multiply(multiply_add(-x[i], slope, d[h][i]), scale);
      store(h, x);
    });
  }

  __device__ __forceinline__ void store_share(const float* values, float* head) const {
    ROPEKIT_UNROLL
    for (int i = 0; i < kValues; ++i) head[channel_ + i / kWidth * gap_ + i % kWidth] = values[i];
  }

  const BackwardParams& p_;
  const BackwardOperand& operand_;
  const Norm& norm_;
  int team_;
  int rank_;
  int first_head_;
  int heads_;
  bool rotates_;
  int channel_;
  int gap_;
  // The running sums. Across heads they are of the weight, for each of the thread's heads. Otherwise they are
  // of the weight and of the bias.
  float sums_[2][kValues] = {};
  static_assert(kBackwardHeads == 2);
};

// A bound of half as many threads again as a block has leaves a thread 168 registers, so that twelve warps
// fit. Split halves, and other architectures, would spill at that.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
template <bool kInterleaved>
constexpr int kBoundThreads = (kInterleaved ? 12 : kMaxBackwardWarps) * kWarpLanes;
#else
template <bool kInterleaved>
constexpr int kBoundThreads = kMaxBackwardWarps* kWarpLanes;
#endif

template <class T, bool kInterleaved>
static __global__ void __launch_bounds__(kBoundThreads<kInterleaved>, 1)
    vector_backward_kernel(const __grid_constant__ BackwardParams p) {
  if (p.operands[blockIdx.y].heads == 0) return;
  BackwardThread<T, kInterleaved> thread(p);
  int half = 0;
  for (uint32_t token = blockIdx.x; token < p.tokens; token += gridDim.x, half ^= 1) {
    const uint32_t batch = p.by_seq.quotient(token);
    thread.run_token(batch, token - batch * p.by_seq.value(), half);
  }
  thread.store_sums();
}

void launch_vector_backward(const BackwardParams& params, const Grid& grid, const Launcher& launcher) {
  with_float_type(params.dtype, [&](auto element) {
    with_constant(params.spec.interleaved, [&](auto interleaved) {
      launcher.launch(listed<vector_backward_kernel<decltype(element), decltype(interleaved)::value>>, grid,
                      params);
    });
  });
}

}  // namespace ropekit::detail::gpu
