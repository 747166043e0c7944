#include "host/model/config/key_names.hpp"

#include <algorithm>

namespace ropekit::detail {
namespace {

// Says whether at most `edits` insertions, deletions, replacements or swaps turn one text into the other.
bool within_edits(std::string_view a, std::string_view b, size_t edits) {
  if (a.size() > b.size() + edits || b.size() > a.size() + edits) return false;
  const auto same = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  a.remove_prefix(same);
  b.remove_prefix(same);
  if (a.empty() || b.empty()) return true;
  if (edits-- == 0) return false;
  const bool swapped = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0];
  return within_edits(a.substr(1), b.substr(1), edits) || within_edits(a.substr(1), b, edits) ||
         within_edits(a, b.substr(1), edits) || (swapped && within_edits(a.substr(2), b.substr(2), edits));
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string snake_case(std::string_view text) {
  std::string spaced;
  for (const char letter : text) {
    if (!spaced.empty() && letter >= 'A' && letter <= 'Z') spaced.push_back('_');
    spaced.push_back(letter);
  }
  return lower_case(spaced);
}

bool names_rotation(std::string_view text) {
  const std::string lower = lower_case(text);
  for (size_t at = lower.find("rope"); at != std::string::npos; at = lower.find("rope", at + 1)) {
    if (at == 0 || (lower[at - 1] != 'p' && lower[at - 1] != 'u')) return true;
  }
  return lower.find("rotary") != std::string::npos;
}

bool names_tower(std::string_view key) {
  constexpr std::string_view kParts[] = {"audio",     "encoder",   "image", "img",    "perceiver",
                                         "projector", "resampler", "sound", "speech", "video",
                                         "vision",    "visual",    "vit_"};
  return std::ranges::any_of(kParts,
                             [&](std::string_view part) { return key.find(part) != std::string_view::npos; });
}

bool switches_the_rotation(std::string_view key) {
  constexpr std::string_view kWords[] = {"apply",      "attention", "attn",     "emb", "embedding",
                                         "embeddings", "enable",    "original", "pos", "position",
                                         "positional", "rope",      "rotary",   "use"};
  for (std::string_view rest = key; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find('_'));
    if (std::ranges::count(kWords, word) == 0) return false;
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return names_rotation(key);
}

std::string_view misspelling_of(std::string_view key) {
  constexpr std::string_view kKeys[] = {"rope_theta",
                                        "rope_scaling",
                                        "rope_parameters",
                                        "partial_rotary_factor",
                                        "max_position_embeddings",
                                        "original_max_position_embeddings",
                                        "num_attention_heads",
                                        "hidden_size",
                                        "head_dim",
                                        "text_config",
                                        "alibi",
                                        "mrope_interleaved",
                                        "original_rope",
                                        "rope_interleave",
                                        "rope_interleaved",
                                        "rope_traditional",
                                        "rotary_emb_interleaved",
                                        "use_dynamic_ntk",
                                        "use_hf_rope",
                                        "use_long_context",
                                        "use_mem_rope",
                                        "use_rotary_embedding",
                                        "use_rotary_embeddings",
                                        "use_scaled_rope"};
  if (std::ranges::count(kKeys, key) != 0) return {};
  const std::string lower = lower_case(key);
  for (const std::string_view known : kKeys) {
    // A short key is two edits away from keys that mean something else, such as v_head_dim.
    const size_t edits = known.size() > 11 || known == "rope_theta" ? 2 : 1;
    if (within_edits(lower, known, edits)) return known;
  }
  return {};
}

}  // namespace ropekit::detail
