// Scores of real keys. The block holds its queries and a segment's angles in shared memory. Each team of
// threads streams a few keys through registers, turns them by their distance, and dots them with a head set
// of heads. A *job* is one team's keys and head set, and a thread's place in its team is its *rank*.
#pragma once

#include <algorithm>

#include "kernels/decay/score_tile.cuh"
#include "ropekit/detail/channels.hpp"

namespace ropekit::detail::gpu {

// With a `kHeadDim`, the scorer is compiled for one of the usual heads, and its loops and addresses in shared
// memory become constants. Without one it takes any head, in either pairing.
template <class T, int kWidth, int kHeadDim = 0, bool kInterleaved = false>
class RealScorer {
 public:
  using Tile = ScoreTile<kHeadDim == 0 ? 0 : kTeamKeys << usual_spacing_bits(kHeadDim)>;
  // Vectors of 16-bit keys take more registers than all the resident blocks would leave, except in a head
  // of 64.
  static constexpr int kBlocks = kWidth == 8 && kHeadDim != 64 ? kResidentScoreBlocks - 1 : kBoundBlocks;

  __device__ __forceinline__ RealScorer(const Spec& spec, const Content& content, int64_t query,
                                        const ScorePlan& plan, const HeadBlock& block)
      : spec_(spec),
        content_(content),
        plan_(plan),
        query_(query),
        block_(block),
        jobs_(block.head_sets * spacing()),
        key_(kUsual            ? Channels{kHeadDim, kHeadDim / 2, 0, kInterleaved}
             : content.rotated ? Channels::of(spec).all_plain()
                               : Channels::of(spec)),
        step_(kKeepsStep ? step_of(threadIdx.x % key_.pairs) : 0) {
    stage_fan();
    kUsual || plan.wide_queries ? stage_wide_queries() : stage_queries();
    __syncthreads();
  }

  __device__ __forceinline__ void score(int64_t start, SegmentKeys keys, Tile tile) const {
    stage_angles(start);
    __syncthreads();
    const char* first_key = content_.key(query_ + start + keys.first, 0);
    // Whole warps take part in a shuffle, so a team past the last job scores the last head set again.
    ROPEKIT_NO_UNROLL
    for (int base = first_team_of_warp(); base < jobs_; base += kTeams) {
      const int index = base + threadIdx.x % kWarpLanes / kTeamThreads;
      const Job job = locate(index, first_key, keys);
      if constexpr (kUsual) {
        score_usual(job, tile);
      } else {
        double totals[kOwnSums] = {};
        if (key_.pairs > 0) add_pairs(job, totals);
        for (int i = 0; i < key_.plain_count(); i += kChannelsPerSum) add_plain(job, i, totals);
        if (index < jobs_) write_scores(job, 0, totals, tile);
      }
    }
    __syncthreads();
  }

 private:
  static constexpr bool kUsual = kHeadDim != 0;
  // A smaller team would take fewer instructions, but a thread's f32 sum could then outgrow the error bound.
  static constexpr int kTeamThreads = kUsual ? 4 : 8;
  static constexpr int kTeams = kScoreThreads / kTeamThreads;
  // A thread works out the angles of only one pair of a usual head. With the larger, it has room to keep the
  // step.
  static constexpr bool kKeepsStep = kHeadDim == 128;
  static constexpr int kFan = fan_of(kUsual);
  static constexpr int kSums = kTeamHeads * kTeamKeys;
  static constexpr int kOwnSums = kSums / kTeamThreads;
  static constexpr int kTeamWidth = kTeamThreads * kWidth;
  // A longer f32 sum could outgrow the error bound.
  static constexpr int kChannelsPerSum = 32 * kTeamThreads;
  using Sums = float[kSums];  // [head][key]
  // A load is widened a part at a time, or the keys would not fit in registers.
  static constexpr int kPart = std::min(kWidth, kSharedVector);
  using Loads = Vector<T, kWidth>[kTeamKeys];
  using Values = float[kTeamKeys][kPart];

  // Floats that go to shared memory in one access.
  template <int kCount>
  struct alignas(kCount * sizeof(float)) Floats {
    float of[kCount];

    __device__ __forceinline__ void store(float* to) const { *reinterpret_cast<Floats*>(to) = *this; }
  };

  struct Job {
    const char* key[kTeamKeys];  // For a usual head, these point to the thread's own channels.
    int offset;                  // Of the first key, in the segment.
    int head;                    // The head set's first, in the block.
    int heads;
  };

  static __device__ __forceinline__ int rank() { return threadIdx.x % kTeamThreads; }
  // Taking it from one lane shows the compiler that a warp agrees on it.
  static __device__ __forceinline__ int first_team_of_warp() {
    return __shfl_sync(kEveryLane, static_cast<int>(threadIdx.x / kTeamThreads), 0);
  }
  // Of a team's `kTeamHeads`, the one whose scores this thread is left with.
  static __device__ __forceinline__ int own_head() { return rank() * kTeamHeads / kTeamThreads; }
  [[nodiscard]] __device__ __forceinline__ int segment() const {
    return kUsual ? kTeamKeys * spacing() : plan_.segment;
  }
  // Between the keys of a job.
  [[nodiscard]] __device__ __forceinline__ int spacing() const { return 1 << spacing_bits(); }
  [[nodiscard]] __device__ __forceinline__ int spacing_bits() const {
    return kUsual ? usual_spacing_bits(kHeadDim) : plan_.spacing_bits;
  }

  // The threads of a usual team read different heads at once, so its rows all start on one bank.
  [[nodiscard]] __device__ __forceinline__ float* query_of(int head, int channel) const {
    if constexpr (kUsual) return shared_at<float>(kScorerOffset) + head * kHeadDim + channel;
    return shared_at<float>(kScorerOffset) + head * plan_.query_stride + skewed(channel, kSharedVector);
  }
  [[nodiscard]] __device__ __forceinline__ int angle_stride() const {
    return kUsual ? usual_angle_stride(kHeadDim) : plan_.angle_stride;
  }
  [[nodiscard]] __device__ __forceinline__ float* angle_of(int offset, int column) const {
    return shared_at<float>(plan_.shared.angles) + offset * angle_stride() +
           skewed(2 * column, kSharedVector);
  }

  // A wide thread loads from both halves of the rotary slice, whatever the pairing. Interleaved, each load
  // holds whole pairs.
  [[nodiscard]] __device__ __forceinline__ bool whole_pairs() const { return kWidth > 1 && key_.interleaved; }

  // Widens the queries, and scales their pass-through channels. A team takes a head.
  __device__ __forceinline__ void stage_wide_queries() const {
    const auto plain_scale = static_cast<float>(content_.scale);
    ROPEKIT_UNROLL
    for (int base = 0; base < kMostBlockHeads; base += kTeams) {
      const int head = base + threadIdx.x / kTeamThreads;
      if (head >= block_.heads) break;
      const char* query = content_.query(block_.first_head + head);
      for (int first = 0; first < key_.head_dim; first += kTeamWidth) {
        const int channel = first + rank() * kWidth;
        if (!kUsual && channel >= key_.head_dim) break;
        const bool rotary = kUsual || (channel >= key_.offset && channel < key_.offset + 2 * key_.pairs);
        const auto values = Vector<T, kWidth>::load(query, channel);
        ROPEKIT_UNROLL
        for (int part = 0; part < kWidth; part += kPart) {
          Floats<kPart> scaled;
          ROPEKIT_UNROLL
          for (int i = 0; i < kPart; ++i) scaled.of[i] = (rotary ? 1 : plain_scale) * values[part + i];
          scaled.store(query_of(head, channel) + part);
        }
      }
    }
  }

  // The same for any alignment. It also rotates and scales their pairs, if the keys are rotated already.
  __device__ __forceinline__ void stage_queries() const {
    const Channels channels = Channels::of(spec_);
    const auto read = [&](int head, int channel, double scale) {
      return static_cast<float>(scale) *
             Vector<T, 1>::load(content_.query(block_.first_head + head), channel)[0];
    };
    const double pair_scale = content_.rotated ? content_.rotary_scale : 1;
    for (int pair = threadIdx.x % kWarpLanes; pair < channels.pairs; pair += kWarpLanes) {
      const Angle angle = unit_angle(phase_of(content_.rotated ? query_ : 0, as_generic(spec_.step)[pair]));
      for (int head = threadIdx.x / kWarpLanes; head < block_.heads; head += kScoreThreads / kWarpLanes) {
        float x = read(head, channels.x(pair), pair_scale);
        float y = read(head, channels.y(pair), pair_scale);
        rotate_pair(x, y, angle);
        *query_of(head, channels.x(pair)) = x;
        *query_of(head, channels.y(pair)) = y;
      }
    }
    for (int i = threadIdx.x; i < channels.plain_count(); i += kScoreThreads) {
      const int channel = channels.plain(i);
      for (int head = 0; head < block_.heads; ++head)
        *query_of(head, channel) = read(head, channel, content_.scale);
    }
  }

  // The columns of the angles have the pairs in the order that a team meets them.
  [[nodiscard]] __device__ __forceinline__ uint64_t step_of(int column) const {
    const int twice =
        column / kWidth * kWidth + 2 * column % kWidth + 2 * (column % kWidth) / kWidth * key_.pairs;
    return as_generic(spec_.step)[whole_pairs() ? twice / 2 : column];
  }

  // Calls `visit(column, step, own, sharers)` for this thread's pairs. Each has `sharers` threads, of which
  // this one is the `own`-th.
  template <class Visit>
  __device__ __forceinline__ void for_each_column(const Visit& visit) const {
    const int column_bits = key_.pairs > kWarpLanes ? 6 : 5, columns = 1 << column_bits;
    ROPEKIT_NO_UNROLL
    for (int column = threadIdx.x & (columns - 1); kUsual || column < key_.pairs; column += columns) {
      visit(column, kKeepsStep ? step_ : step_of(column), static_cast<int>(threadIdx.x >> column_bits),
            kScoreThreads >> column_bits);
      if (kUsual) break;
    }
  }

  // The angles from the middle of a fan to its later half, times the pairs' scale. They follow the segment's.
  __device__ __forceinline__ void stage_fan() const {
    const auto scale = static_cast<float>(content_.rotary_scale);
    for_each_column([&](int column, uint64_t step, int own, int sharers) {
      for (int others = 0; others < kFan / 2; others += sharers) {
        const unsigned nth = others + own;
        if (!kUsual && nth >= kFan / 2) break;
        store(scaled(unit_angle(phase_of(2 * nth + 1, step / 2)), {scale, scale}),
              angle_of(segment() + others + own, column));
      }
    });
  }

  // The angles of the segment that starts at the signed distance `start`. Only the middle of each fan is
  // worked out. Its keys turn both ways from there, which takes three instructions in place of twenty-five.
  __device__ __forceinline__ void stage_angles(int64_t start) const {
    for_each_column([&](int column, uint64_t step, int own, int sharers) {
      Vector<float, 2> outward[kFan / 2];
      ROPEKIT_UNROLL
      for (int i = 0; i < kFan / 2; ++i) outward[i] = Vector<float, 2>::load(angle_of(segment() + i, column));
      uint64_t turns = static_cast<uint64_t>(start + own * kFan) * step + (kFan - 1) * (step / 2);
      for (int others = 0; others < segment(); others += sharers * kFan, turns += sharers * kFan * step) {
        const int offset = others + own * kFan + kFan / 2;
        if (!kUsual && offset >= segment()) break;
        const Angle middle = unit_angle(phase_of(1, turns));
        ROPEKIT_UNROLL
        for (int i = 0; i < kFan / 2; ++i) {
          // Both ways share these products.
          const float cos = multiply(middle.cos, outward[i][0]), sin = multiply(middle.sin, outward[i][0]);
          const auto turned = [&](float by) {
            return Angle{multiply_add(-middle.sin, by, cos), multiply_add(middle.cos, by, sin)};
          };
          store(turned(outward[i][1]), angle_of(offset + i, column));
          store(turned(-outward[i][1]), angle_of(offset - 1 - i, column));
        }
      }
    });
  }

  static __device__ __forceinline__ void store(Angle angle, float* to) {
    Floats<2>{{angle.cos, angle.sin}}.store(to);
  }

  // A position with no key reads the last one, and its score is never used.
  [[nodiscard]] __device__ __forceinline__ Job locate(int index, const char* first_key,
                                                      SegmentKeys keys) const {
    const int nth_head_set = index >> spacing_bits();
    const HeadSetPlace head_set = shared_at<HeadSetPlace>(
        plan_.shared.head_sets)[kUsual ? nth_head_set : lesser(nth_head_set, block_.head_sets - 1)];
    Job job{{}, index & (spacing() - 1), head_set.head, head_set.heads};
    const char* own_channels = first_key + head_set.key_head + (kUsual ? rank() * kKeyLoadBytes : 0);
    ROPEKIT_UNROLL
    for (int k = 0; k < kTeamKeys; ++k) {
      const int nth = lesser<unsigned>(job.offset - keys.first + k * spacing(), keys.end - 1 - keys.first);
      job.key[k] = kUsual ? advance(own_channels, nth, static_cast<int32_t>(content_.k_key_stride))
                          : own_channels + nth * content_.k_key_stride;
    }
    return job;
  }

  // A thread asks for all of its channels at once. It rotates them a part at a time, and each part meets all
  // of the head set's heads. They come in *quads* of `kTeamHeads`: scoring a head that a quad lacks costs
  // less than the tests would.
  __device__ __forceinline__ void score_usual(const Job& job, Tile tile) const {
    constexpr int kLoads = kHeadDim / 2 / kTeamWidth;
    constexpr int kQuads = kUsualSetHeads / kTeamHeads;
    const auto for_each_quad = [&](const auto& visit) {
      ROPEKIT_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        if (quad == 0 || quad * kTeamHeads < plan_.head_sets.size) visit(quad);
      }
    };
    Loads lows[kLoads], highs[kLoads];
    ROPEKIT_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      load(job, i * kTeamWidth, lows[i]);
      load(job, i * kTeamWidth + kHeadDim / 2, highs[i]);
    }
    // The n-th head that a thread scores in a quad is `n ^ own_head()`.
    const auto* head_set = reinterpret_cast<const char*>(query_of(job.head, 0));
    const unsigned own = (own_head() * kHeadDim + rank() * kWidth) * sizeof(float);
    const float* queries[kTeamHeads];
    ROPEKIT_UNROLL
    for (int nth = 0; nth < kTeamHeads; ++nth)
      queries[nth] =
          reinterpret_cast<const float*>(head_set + (own ^ nth * kHeadDim * unsigned{sizeof(float)}));
    const float* angles = angle_of(job.offset, rank() * kWidth);
    constexpr int kPairs = kLoads * kWidth;
    Sums sums[kQuads];
    ROPEKIT_UNROLL
    for (int n = 0; n < kPairs; n += kPart) {
      const int i = n / kWidth, part = n % kWidth;
      Values a, b;
      widen_part(lows[i], part, a);
      widen_part(highs[i], part, b);
      rotate(angles + skewed(2 * i * kTeamWidth, kSharedVector), part, a, b);
      for_each_quad([&](int quad) {
        // Cleared here, a quad that the head set lacks costs nothing.
        if (n == 0) {
          ROPEKIT_UNROLL
          for (float& sum : sums[quad]) sum = 0;
        }
        ROPEKIT_UNROLL
        for (int nth = 0; nth < kTeamHeads; ++nth) {
          const float* query = queries[nth] + quad * kTeamHeads * kHeadDim + i * kTeamWidth + part;
          add_products(query, a, sums[quad] + nth * kTeamKeys);
          add_products(query + kHeadDim / 2, b, sums[quad] + nth * kTeamKeys);
        }
        if (n + kPart < kPairs) return;
        add_over_team(sums[quad]);
        write_scores(job, quad * kTeamHeads, sums[quad], tile);
      });
    }
  }

  // Writes the sums that `add_over_team` left with this thread, for the head set's heads from the `first` on.
  template <class Score>
  __device__ __forceinline__ void write_scores(const Job& job, int first, const Score* scores,
                                               Tile tile) const {
    if (first >= job.heads - own_head()) return;
    const int offset = job.offset + rank() * kOwnSums % kTeamKeys * spacing();
    ROPEKIT_UNROLL
    for (int i = 0; i < kOwnSums; ++i)
      tile(job.head + own_head() + first, offset + i * spacing()) = static_cast<float>(scores[i]);
  }

  __device__ __forceinline__ void add_pairs(const Job& job, double* totals) const {
    Sums sums = {};
    for (int column = rank() * kWidth; column < key_.pairs; column += kTeamWidth) {
      const int low = whole_pairs() ? key_.offset + column : key_.x(column);
      const int high = whole_pairs() ? low + key_.pairs : key_.y(column);
      Loads lows, highs;
      load(job, low, lows);
      load(job, high, highs);
      ROPEKIT_UNROLL
      for (int part = 0; part < kWidth; part += kPart) {
        Values a, b;
        widen_part(lows, part, a);
        widen_part(highs, part, b);
        rotate(angle_of(job.offset, column), part, a, b);
        for_each_head(job, [&](int head, int first_sum) {
          add_products(query_of(head, low) + part, a, sums + first_sum);
          add_products(query_of(head, high) + part, b, sums + first_sum);
        });
      }
    }
    add_to_totals(sums, totals);
  }

  // Pass-through channels from the `first` of them on. A thread loads twice before it multiplies, as for
  // pairs.
  __device__ __forceinline__ void add_plain(const Job& job, int first, double* totals) const {
    const int end = lesser(first + kChannelsPerSum, key_.plain_count());
    Sums sums = {};
    for (int i = first + rank() * kWidth; i < end; i += 2 * kTeamWidth) {
      const bool both = i + kTeamWidth < end;
      const int low = key_.plain(i), high = both ? key_.plain(i + kTeamWidth) : low;
      Loads lows, highs;
      load(job, low, lows);
      load(job, high, highs);
      ROPEKIT_UNROLL
      for (int part = 0; part < kWidth; part += kPart) {
        Values a, b;
        widen_part(lows, part, a);
        widen_part(highs, part, b);
        for_each_head(job, [&](int head, int first_sum) {
          add_products(query_of(head, low) + part, a, sums + first_sum);
          if (both) add_products(query_of(head, high) + part, b, sums + first_sum);
        });
      }
    }
    add_to_totals(sums, totals);
  }

  static __device__ __forceinline__ void load(const Job& job, int channel, Loads& loads) {
    ROPEKIT_UNROLL
    for (int k = 0; k < kTeamKeys; ++k) loads[k] = Vector<T, kWidth>::load(job.key[k], channel);
  }

  static __device__ __forceinline__ void widen_part(const Loads& loads, int part, Values& values) {
    ROPEKIT_UNROLL
    for (int i = 0; i < kTeamKeys * kPart; ++i)
      values[i / kPart][i % kPart] = loads[i / kPart][part + i % kPart];
  }

  // `row` has the angles of the load's pairs for the job's first key.
  __device__ __forceinline__ void rotate(const float* row, int part, Values& a, Values& b) const {
    constexpr int kEach = kWidth == 1 ? 1 : 2;  // The angles in one read.
    const auto angles = [&](int k, int i) {
      return Vector<float, 2 * kEach>::load(row + k * spacing() * angle_stride() + 2 * i);
    };
    if (whole_pairs()) {
      ROPEKIT_UNROLL
      for (int k = 0; k < kTeamKeys; ++k) {
        const auto low = angles(k, part / 2), high = angles(k, (kWidth + part) / 2);
        ROPEKIT_UNROLL
        for (int i = 0; i + 1 < kPart; i += 2) {
          rotate_pair(a[k][i], a[k][i + 1], {low[i], low[i + 1]});
          rotate_pair(b[k][i], b[k][i + 1], {high[i], high[i + 1]});
        }
      }
    } else {
      ROPEKIT_UNROLL
      for (int n = 0; n < kTeamKeys * kPart; n += kEach) {
        const int k = n / kPart, first = n % kPart;
        const auto some = angles(k, part + first);
        ROPEKIT_UNROLL
        for (int i = 0; i < kEach; ++i)
          rotate_pair(a[k][first + i], b[k][first + i], {some[2 * i], some[2 * i + 1]});
      }
    }
  }

  // Adds the products of `values` with one head's query, which starts at `query`.
  static __device__ __forceinline__ void add_products(const float* query, const Values& values, float* sums) {
    const auto some = Vector<float, kPart>::load(query);
    ROPEKIT_UNROLL
    for (int i = 0; i < kPart * kTeamKeys; ++i) {
      float& sum = sums[i % kTeamKeys];
      sum = multiply_add(some[i / kTeamKeys], values[i % kTeamKeys][i / kTeamKeys], sum);
    }
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each_head(const Job& job, const Visit& visit) {
    ROPEKIT_UNROLL
    for (int head = 0; head < kTeamHeads; ++head) {
      if (head > 0 && head >= job.heads) break;
      visit(job.head + head, head * kTeamKeys);
    }
  }

  // Each exchange halves the sums that a thread keeps, until the first few of rank i are the team's i-th few.
  // A usual team's threads each put their own head first, so they need not choose which sums to give away.
  template <int kFlip = kTeamThreads / 2>
  static __device__ __forceinline__ void add_over_team(Sums& sums) {
    constexpr int kKept = kFlip * kOwnSums;
    const bool upper = !kUsual && (rank() & kFlip) != 0;
    ROPEKIT_UNROLL
    for (int i = 0; i < kKept; ++i) {
      const float low = sums[i], high = sums[i + kKept];
      sums[i] = (upper ? high : low) + __shfl_xor_sync(kEveryLane, upper ? low : high, kFlip);
    }
    if constexpr (kFlip > 1) add_over_team<kFlip / 2>(sums);
  }

  static __device__ __forceinline__ void add_to_totals(Sums& sums, double* totals) {
    add_over_team(sums);
    ROPEKIT_UNROLL
    for (int i = 0; i < kOwnSums; ++i) totals[i] += sums[i];
  }

  const Spec& spec_;
  const Content& content_;
  const ScorePlan& plan_;
  int64_t query_;
  const HeadBlock& block_;
  int jobs_;
  Channels key_;   // What is left to rotate in a key.
  uint64_t step_;  // Only with `kKeepsStep`.
};

}  // namespace ropekit::detail::gpu
