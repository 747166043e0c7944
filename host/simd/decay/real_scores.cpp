// Scores of real keys. Only the angle between q and k matters, so for each segment the queries turn to its
// first position, and each key turns by its offset in the segment, from a table. No key needs a sine.
#include <algorithm>

#include "host/simd/decay/aligned_floats.hpp"
#include "host/simd/decay/key_chunks.hpp"
#include "host/simd/decay/scorer.hpp"
#include "host/simd/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/decay/real_scores.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/angles-inl.hpp"
#include "host/simd/decay/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

constexpr int kQueryFloats = 192 * kMostBlockHeads;  // Also holds one head of the largest size.
constexpr int kChunksPerSum = 16;                    // A longer f32 sum could outgrow the error bound.
constexpr int kBytesAhead = 2048;                    // Of each stream. Timed on Zen 1.

// A head set of several heads takes the room of a full one.
HeadSets head_sets_that_fit(const Content& content, int head_floats) {
  const int room = std::min(kMostBlockHeads, kQueryFloats / head_floats);
  if (room < kSetHeads) return HeadSets::of(content, 1);
  const int size = std::min(content.group(), kSetHeads);
  return HeadSets::of(content, size == 1 ? room : room / kSetHeads * size);
}

class RealScorer final : public Scorer {
 public:
  RealScorer(const Spec& spec, const Content& content, int64_t query, const Channels& head, ChunkForm form)
      : content_(content),
        query_(query),
        layout_(head, form, kLanes),
        chunks_(static_cast<int>(layout_.chunks.size())),
        head_sets_(head_sets_that_fit(content, chunks_ * kChunk)),
        dots_(pick_dots(content.dtype, head.interleaved, head_sets_.size)),
        head_set_floats_(int64_t{chunks_} * dots_.heads * kChunk),
        queries_(head_sets_.count * head_set_floats_),
        offsets_(size_t{kRealSegment} * layout_.rotary * kChunk) {
    const int key_bytes = head_sets_.per_block * spec.head_dim * size_of(content.dtype);
    shape = {kRealSegment, head_sets_, key_bytes};
    ahead_ = std::max<int64_t>(1, kBytesAhead / key_bytes) * content.k_key_stride;

    for (int i = 0; i < layout_.rotary * kLanes; ++i) {
      if (layout_.pair[i] != KeyChunks::kUnused) lanes_.step[i] = spec.step[layout_.pair[i]];
    }
    for (int offset = 0; offset < kRealSegment; ++offset) {
      const int chunk = offset % spacing() * dots_.keys * layout_.rotary + offset / spacing();
      write_angles(offset, dots_.keys, offsets_.data() + chunk * kChunk);
    }
    for (int head_set = 0; head_set < head_sets_.count; ++head_set) {
      const int first = head_sets_.first_head(head_set);
      for (int i = 0; i < head_sets_.heads(head_set); ++i) {
        arrange_query(spec, first + i, queries_.data() + head_set * head_set_floats_ + i * kChunk);
      }
    }
  }

  void score(int64_t first, Range keys, const HeadBlock& block, float* scores) const override {
    HWY_ALIGN float queries[kQueryFloats];
    turn_queries(block, query_ - first, queries);
    int64_t key_heads[kMostBlockHeads];
    int rows[kMostBlockHeads];
    for (int i = 0; i < block.head_sets; ++i) {
      key_heads[i] = head_sets_.kv_head(block.first_head_set + i) * content_.k_head_stride;
      rows[i] = head_sets_.first_head(block.first_head_set + i) - block.first_head;
    }
    Dots job{{},
             key_heads,
             rows,
             layout_.chunks.data(),
             nullptr,
             queries,
             nullptr,
             ahead_,
             head_set_floats_,
             block.head_sets,
             layout_.rotary,
             chunks_};
    for (int offset = 0; offset < spacing(); ++offset) {
      for (int k = 0; k < dots_.keys; ++k) {
        job.key[k] = content_.key(std::clamp(first + offset + k * spacing(), keys.first, keys.end - 1), 0);
      }
      job.angles = offsets_.data() + offset * dots_.keys * layout_.rotary * kChunk;
      job.scores = scores + offset;
      chunks_ <= kChunksPerSum ? dots_.run(job) : run_in_parts(job, block.heads);
    }
  }

 private:
  // Between the keys of one Dots.
  [[nodiscard]] int spacing() const { return kRealSegment / dots_.keys; }

  // A wide head, as short f32 sums that are added in double.
  void run_in_parts(Dots job, int heads) const {
    double totals[kMostBlockHeads][kMostDotKeys];
    for (int first = 0; first < chunks_; first += kChunksPerSum) {
      Dots part = job;
      part.count = std::min(kChunksPerSum, chunks_ - first);
      part.rotary = std::clamp(job.rotary - first, 0, part.count);
      part.chunks += first;
      part.queries += first * dots_.heads * kChunk;
      part.ahead += first * kChunk * size_of(content_.dtype);
      if (part.rotary > 0) part.angles += first * dots_.keys * kChunk;
      dots_.run(part);
      for (int head = 0; head < heads; ++head) {
        for (int k = 0; k < dots_.keys; ++k) {
          float& score = job.scores[head * kRealSegment + k * spacing()];
          totals[head][k] = first == 0 ? score : totals[head][k] + score;
          score = static_cast<float>(totals[head][k]);
        }
      }
    }
  }

  // Each rotary chunk's cosines and sines, `step` chunks apart.
  void write_angles(int64_t position, int step, float* angles) const {
    const Full d;
    for (int c = 0; c < layout_.rotary; ++c) {
      Floats<Full> cos, sin;
      unit_angles(d, phases(d, lanes_, c * kLanes, {{position}}, 1), cos, sin);
      store(d, cos, angles + c * step * kChunk);
      store(d, sin, angles + c * step * kChunk + kLanes);
    }
  }

  // Scales a query, rotates it if the keys are rotated already, and puts it in the order of the chunks.
  void arrange_query(const Spec& spec, int head, float* arranged) const {
    const Channels channels = Channels::of(spec);
    const auto scaled = [&](int channel, double scale) {
      return static_cast<float>(scale * ReadElement{content_.dtype}(content_.query(head), channel));
    };
    float query[ROPEKIT_MAX_HEAD_DIM];
    for (int i = 0; i < channels.plain_count(); ++i) {
      query[channels.plain(i)] = scaled(channels.plain(i), content_.scale);
    }
    for (int pair = 0; pair < channels.pairs; ++pair) {
      float& x = query[channels.x(pair)] = scaled(channels.x(pair), content_.rotary_scale);
      float& y = query[channels.y(pair)] = scaled(channels.y(pair), content_.rotary_scale);
      if (content_.rotated) rotate_pair(x, y, unit_angle(phase_of(query_, spec.step[pair])));
    }
    for (int i = 0; i < chunks_ * kChunk; ++i) {
      const int channel = layout_.channel[i];
      if (channel != KeyChunks::kUnused)
        arranged[i / kChunk * dots_.heads * kChunk + i % kChunk] = query[channel];
    }
  }

  void turn_queries(const HeadBlock& block, int64_t by, float* turned) const {
    const Full d;
    HWY_ALIGN float angles[2 * kMaxPairs];
    write_angles(by, 1, angles);
    const float* query = queries_.data() + block.first_head_set * head_set_floats_;
    for (int head_set = 0; head_set < block.head_sets; ++head_set) {
      for (int c = 0; c < chunks_; ++c) {
        for (int head = 0; head < dots_.heads; ++head, query += kChunk, turned += kChunk) {
          auto x = load(d, query), y = load(d, query + kLanes);
          if (c < layout_.rotary)
            rotate_lanes(x, y, load(d, angles + c * kChunk), load(d, angles + c * kChunk + kLanes));
          store(d, x, turned);
          store(d, y, turned + kLanes);
        }
      }
    }
  }

  Content content_;
  int64_t query_;
  KeyChunks layout_;
  int chunks_;
  HeadSets head_sets_;
  DotsLoop dots_;
  int64_t head_set_floats_;
  AlignedFloats queries_;  // Of every head set, as Dots has them.
  AlignedFloats offsets_;  // The angles of a segment, for one Dots after another.
  Spec lanes_{};           // The steps, in the order of the chunks.
  int64_t ahead_ = 0;
};

// Null if the head is narrower than a chunk.
std::unique_ptr<Scorer> make_real_scorer(const Spec& spec, const Content& content, int64_t query) {
  const Channels head = content.rotated ? Channels::of(spec).all_plain() : Channels::of(spec);
  const ChunkForm form = pick_dots(content.dtype, head.interleaved, 1).form;
  if (!KeyChunks::fit(head, form, kLanes)) return nullptr;
  return std::make_unique<RealScorer>(spec, content, query, head, form);
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

std::unique_ptr<Scorer> real_scorer(ropekit_simd simd, const Spec& spec, const Content& content,
                                    int64_t query) {
  if (auto scorer = ROPEKIT_FOR_TARGET(simd, make_real_scorer)(spec, content, query)) return scorer;
  return real_scorer(ROPEKIT_SIMD_PORTABLE, spec, content, query);  // Its chunk is one pair.
}

}  // namespace ropekit::detail::simd
#endif
