// Scores of real keys. Only the angle between q and k matters, so for each round the queries turn to its
// first position, and each key turns by its offset in the round, from a table. No key needs a sine.
#include <algorithm>

#include "host/simd/aligned_floats.hpp"
#include "host/simd/highway.hpp"
#include "host/simd/key_chunks.hpp"
#include "host/simd/scorer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/real_scores.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/angles-inl.hpp"
#include "host/simd/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

constexpr int kQueryFloats = 192 * kMostBlockHeads;  // Also holds one head of the largest size.
constexpr int kBytesAhead = 8192;

// Keys from a cache have no pairs, so they may be read in either form.
ChunkForm form_of(const Spec& spec, const Content& content) {
  const bool even_odd = content.rotated ? content.dtype == DType::bf16 : spec.interleaved;
  return even_odd ? ChunkForm::even_odd : ChunkForm::apart;
}

Channels key_channels(const Spec& spec, const Content& content) {
  return content.rotated ? Channels::of(spec).all_plain() : Channels::of(spec);
}

class RealScorer final : public Scorer {
 public:
  RealScorer(const Spec& spec, const Content& content, int64_t query)
      : content_(content),
        query_(query),
        layout_(key_channels(spec, content), form_of(spec, content), kLanes),
        head_floats_(static_cast<int>(layout_.channel.size())),
        queries_(size_t{1} * content.q_heads * head_floats_),
        offsets_(size_t{1} * (kRealRound + kMostDotKeys) * layout_.rotary * kChunk) {
    const Bundles bundles = Bundles::of(content, std::min(kMostBlockHeads, kQueryFloats / head_floats_));
    const int key_bytes = bundles.per_block * spec.head_dim * size_of(content.dtype);
    shape = {kRealRound, bundles, key_bytes};
    dots_ = pick_dots(content.dtype, form_of(spec, content), bundles.size);
    ahead_ = std::max<int64_t>(dots_.keys, kBytesAhead / key_bytes) * content.k_key_stride;

    lanes_.pairs = static_cast<int>(layout_.pair.size());
    for (int i = 0; i < lanes_.pairs; ++i) {
      if (layout_.pair[i] != KeyChunks::kUnused) lanes_.step[i] = spec.step[layout_.pair[i]];
    }
    for (int offset = 0; offset < kRealRound; ++offset) write_chunk_angles(offset, offset_angles(offset));
    for (int head = 0; head < content.q_heads; ++head) arrange_query(spec, head);
  }

  void score(int64_t first, Range keys, const HeadBlock& block, float* scores) const override {
    HWY_ALIGN float queries[kQueryFloats];
    turn_queries(block, query_ - first, queries);

    Dots jobs[kMostBlockHeads];
    for (int i = 0; i < block.bundles; ++i) {
      const int head = shape.bundles.first_head(block.first_bundle + i) - block.first_head;
      const int end = shape.bundles.first_head(block.first_bundle + i + 1) - block.first_head;
      jobs[i] = {shape.bundles.kv_head(block.first_bundle + i) * content_.k_head_stride,
                 queries + head * head_floats_, head * kRealRound, end - head};
    }
    for (int64_t n = keys.first; n < keys.end; n += dots_.keys) {
      const auto offset = static_cast<int>(n - first);
      const KeyRun run{content_.key(n, 0),
                       content_.k_key_stride,
                       ahead_,
                       offsets_.data() + offset * layout_.rotary * kChunk,
                       scores + offset,
                       static_cast<int>(std::min<int64_t>(dots_.keys, keys.end - n))};
      dots_.run(layout_, run, jobs, block.bundles);
    }
  }

 private:
  float* offset_angles(int offset) { return offsets_.data() + offset * layout_.rotary * kChunk; }

  // [chunk][cos, sin][lane]
  void write_chunk_angles(int64_t position, float* angles) const {
    const Full d;
    for (int c = 0; c < layout_.rotary; ++c) {
      Floats<Full> cos, sin;
      unit_angles(d, phases(d, lanes_, c * kLanes, {{position}}, 1), cos, sin);
      store(d, cos, angles + c * kChunk);
      store(d, sin, angles + c * kChunk + kLanes);
    }
  }

  // Scales a query, rotates it if the keys are rotated already, and puts it in the order of the chunks.
  void arrange_query(const Spec& spec, int head) {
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
    float* arranged = queries_.data() + int64_t{head} * head_floats_;
    for (int i = 0; i < head_floats_; ++i) {
      if (layout_.channel[i] != KeyChunks::kUnused) arranged[i] = query[layout_.channel[i]];
    }
  }

  void turn_queries(const HeadBlock& block, int64_t by, float* turned) const {
    const Full d;
    HWY_ALIGN float angles[2 * kMaxPairs];
    write_chunk_angles(by, angles);
    const int rotary_floats = layout_.rotary * kChunk;
    const float* query = queries_.data() + int64_t{block.first_head} * head_floats_;
    for (int head = 0; head < block.heads; ++head, query += head_floats_, turned += head_floats_) {
      for (int i = 0; i < rotary_floats; i += kChunk) {
        auto x = load(d, query + i);
        auto y = load(d, query + i + kLanes);
        rotate_lanes(x, y, load(d, angles + i), load(d, angles + i + kLanes));
        store(d, x, turned + i);
        store(d, y, turned + i + kLanes);
      }
      std::copy(query + rotary_floats, query + head_floats_, turned + rotary_floats);
    }
  }

  Content content_;
  int64_t query_;
  KeyChunks layout_;
  int head_floats_;
  AlignedFloats queries_;  // [head][chunk][x, y][lane]
  AlignedFloats offsets_;  // The angles of each offset in a round, and room to read a few more.
  Spec lanes_{};           // The steps, in the order of the chunks.
  DotsLoop dots_{};
  int64_t ahead_ = 0;
};

// Null if the head is narrower than a chunk.
std::unique_ptr<Scorer> make_real_scorer(const Spec& spec, const Content& content, int64_t query) {
  if (!KeyChunks::fit(key_channels(spec, content), kLanes)) return nullptr;
  return std::make_unique<RealScorer>(spec, content, query);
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
