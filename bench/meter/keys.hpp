// The key=value arguments that describe one call.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ropekit/ropekit.hpp"

namespace ropekit::meter {

class Keys {
 public:
  explicit Keys(const std::vector<std::string>& arguments);

  [[nodiscard]] const std::string& text(const char* key) const { return values_.at(key); }
  [[nodiscard]] int number(const char* key) const;
  [[nodiscard]] bool is_set(const char* key) const { return !text(key).empty() && text(key) != "0"; }
  [[nodiscard]] DType dtype(const char* key) const;

 private:
  void require_one_of(const char* key, const std::vector<std::string>& choices) const;

  std::map<std::string, std::string> values_{
      // Or cache, mla, backward, table, buckets, or a shift: of K (shift), of a whole cache (shift_cache),
      // or of one slot for each token (shift_slots).
      {"call", "rotate"},
      {"tokens", "32"},
      {"q_heads", "32"},
      {"k_heads", "8"},
      {"head_dim", "128"},
      {"rotary_dim", "0"},
      {"rotary_offset", "0"},
      {"interleaved", "0"},
      {"mrope", "0"},
      {"dtype", "bf16"},
      {"ids", "i64"},
      {"positions", "131072"},  // Ids, offsets and deltas are below this, and a table has as many rows.
      {"sequences", "0"},       // If set, positions come from cu_seqlens and offsets.
      {"delta", "0"},           // If set, a shift moves every key by this, and has no deltas.
      {"converts", "0"},        // A shift converts to another theta, and its deltas are positions.
      {"table", ""},            // The dtype of a table of angles.
      {"norm", "0"},            // Or 1 for an RMS norm of each head, after, across, or layer.
      {"norm_on", "qk"},        // The operands that have it.
      {"latent", "0"},          // If set, V is one head of this width, and K is just the rotary slice.
      {"v", "own"},             // Or k for the same memory as K, which then goes only to the cache, or none.
      {"factor", "0"},          // Q has a factor for each token.
      {"q_scales", "0"},        // The call works out the scales of an FP8 Q.
      {"format", ""},           // The cache is pages of this format.
      {"out", ""},              // The dtype of separate outputs. Beside a cache, only Q has one.
      {"cache", ""},            // The dtype of a cache; unset: the input's.
      {"scales", "given"},      // Or token, or packed for a token scale after each head, as
                                // vLLM keeps it.
      {"misalign", "0"},   // Activations, outputs and caches start this many bytes after an aligned address.
      {"dependent", "0"},  // Programmatic dependent launch.
      {"nan", "0"},        // V's first value is a NaN.
      {"bad_slot", "0"},   // On the GPU, the first slot is past the cache's end.
      {"peer", ""},        // This peer's kernel runs on the GPU in place of ours.
      {"ulps", "0"},       // How far a written float may lie from the host's.
  };
};

}  // namespace ropekit::meter
