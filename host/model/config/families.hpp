// A config leaves out whatever its model_type implies. These types record that for each family of models.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "host/model/config/parameters.hpp"
#include "ropekit/c/rope.h"

namespace ropekit::detail {

// Says what a family's attention does with a partial_rotary_factor below 1.
enum class Partial : uint8_t {
  ignored,   // It has no effect without scaling, and the model cannot run with scaling.
  refused,   // The model cannot run with it.
  honoured,  // Only that share of the head is rotated.
  padded,    // It is honoured, and an odd width is rounded up.
};

// Says which channels of a head are rotated.
enum class Head : uint8_t {
  leading,   // The first channels are rotated.
  trailing,  // The last channels are rotated.
  latent,    // In MLA, qk_rope_head_dim rotated channels follow qk_nope_head_dim plain ones.
  doubled,   // This is like `leading`, but the heads share twice the hidden size.
  merged,    // All heads are rotated together, as one that is as wide as the hidden size.
};

// Says which layers rotate, where the file has no list of them.
enum class Rotating : uint8_t {
  all,
  sliding,              // Only sliding_attention layers do.
  windowed,             // Only they do, and none does if sliding_window is null.
  sliding_if_windowed,  // Only they do, but all do if sliding_window is null.
  hybrid,               // Only its attention layers do, and layer_types alone is read to find them.
  llama4,               // Every fourth does not, and the others are chunked_attention layers.
  smollm3,              // Every fourth does not, and those alone may have a window.
};

enum Quirk : uint32_t {
  kReversed = 1 << 0,              // The angles are negated.
  kNullThetaIsOff = 1 << 1,        // A null rope_theta turns the rotation off.
  kNullThetaIsShared = 1 << 2,     // A layer type whose theta is null takes the first one's.
  kNullHeadDimIsDerived = 1 << 3,  // A null head_dim means hidden size over heads, not the default.
  kKeyedByLayer = 1 << 4,          // rope_parameters holds one entry for each layer type.
  kListedByLayer = 1 << 5,         // It may be keyed, or theta and partial factors are per-layer lists.
  kThetaByLayer = 1 << 6,          // layer_rope_theta is a per-layer list, where 0 is no rotation.
  kFlatScalingIsBare = 1 << 7,     // Unkeyed scaling gives no theta, partial or derived attention factor.
  kIgnoresHeadDim = 1 << 8,        // The head's width is always hidden size over heads.
  kIgnoresPartial = 1 << 9,        // partial_rotary_factor describes something other than these heads.
  kScalesListedLayers = 1 << 10,   // Only the layers in rope_scaling_layers are scaled.
  kLatentIfGiven = 1 << 11,        // The heads are latent if the file has qk_rope_head_dim.
  kNeverScaled = 1 << 12,          // The model's code has no scaling, so a scheme is refused.
  kFlatHidesLayerTheta = 1 << 13,  // With unkeyed scaling, every layer type takes the first one's theta.
  kOwnThetaKeysWin = 1 << 14,      // Only its own code reads the theta keys, so a config object hides them.
};

// Names the families whose keys need code of their own, which is in own_keys.cpp.
enum class OwnKeys : uint8_t {
  none,
  baichuan,
  chatglm,
  clvp,
  internlm,
  nomic,
  params,
  phi3_small,
  qwen,
  whisper,
  yuan
};

// Says how an axial model shares a head of `d` channels among its axes.
enum class AxisSplit : uint8_t {
  none,
  listed,           // A key lists the channels of each axis.
  halves,           // Height and width get d / 2 each.
  thirds,           // Time, height and width get 2 * (d / 6) each, and the rest is not rotated.
  rest_to_time,     // Height and width get 2 * (d / 6) each, and time gets the rest.
  quarter_to_time,  // Time gets d / 4, and height and width 3 * (d / 8) each.
  equal_pairs,      // A key gives the pairs that each of three axes gets, and the rest is not rotated.
};

// Says how a model departs from the order and the frequencies of Rope::axial.
enum class AxisVariant : uint8_t {
  plain,
  swapped,              // The second axis comes first.
  alternating,          // The two axes take turns, pair by pair.
  swapped_alternating,  // They take turns, and the second starts.
  staggered,            // The axes share one run of frequencies: the first takes the even ones.
  full_turns,           // A position of 1 is a whole turn of the fastest pair.
  stretched,            // rope_scale gives each axis an NTK alpha.
};

struct Axial {
  AxisSplit split = AxisSplit::none;
  AxisVariant variant = AxisVariant::plain;
  std::string_view key{};
  std::array<int32_t, ROPEKIT_MAX_AXES> dims{};  // This is the key's default, up to the first zero.
};

// Older files have no rope_parameters for each layer type. This says which of their keys one layer type
// reads.
struct LayerRule {
  std::string_view layer_type;
  std::string_view theta_key;
  double theta;
  bool scaled;  // A rope_scaling that names no layer type applies to these layers.
  double partial_factor = 0;
  // If this is set, these latent layers have their own widths, under keys that start with swa_.
  int unrotated_dim = 0;
  // These entries of layer_types use this rule, whose name is not one of them.
  std::array<std::string_view, 2> serves{};
};

// The family has the other pairing if `key` has one of these values, written as JSON.
struct PairingSwitch {
  std::string_view key{};
  std::array<std::string_view, 2> values{};
};

// The model rotates only if `key` has this value, written as JSON.
struct RotationSwitch {
  std::string_view key{};
  std::string_view value{};
  bool on_if_absent = false;
};

// Says how a family differs from Llama. An empty key is never read, and a zero means that there is no
// default.
struct Dialect {
  unsigned quirks = 0;
  KeyMeanings meanings{};
  Rotating rotating = Rotating::all;
  OwnKeys own_keys = OwnKeys::none;
  Partial partial = Partial::ignored;
  double partial_factor = 1;
  Head head = Head::leading;
  int unrotated_dim = 0;
  int rotary_dim = 0;
  std::string_view rotary_dim_key{};
  int global_head_dim = 0;  // This is the head_dim of full_attention layers.
  int original_length = 0;
  int long_context_length = 0;  // This replaces max_position_embeddings if use_long_context is true.
  AxisLayout axes = AxisLayout::none;
  std::array<int32_t, 3> sections{};  // Without these, the model has one axis unless the file gives sections.
  std::string_view sections_key{};    // This names a top-level key that may hold the sections.
  Axial axial{};
  std::string_view theta_key = "rope_theta";
  std::string_view theta_section{};  // This names a nested object that may hold the theta.
  std::string_view partial_key = "partial_rotary_factor";
  // A family may have its own names for rope_theta, hidden_size, num_attention_heads, head_dim and
  // max_position_embeddings.
  std::string_view theta_alias{};
  std::string_view hidden_size_key = "hidden_size";
  std::string_view hidden_size_alias{};
  std::string_view heads_alias{};
  std::string_view heads_factor_key{};  // The hidden size is also divided by this key.
  std::string_view head_dim_alias{};
  std::string_view max_length_alias{};
  std::span<const LayerRule> layer_rules{};
  RotationSwitch rotates_if{};
  PairingSwitch other_pairing_if{};
  std::string_view parameters{};  // This JSON is used when the file has no rope settings.

  [[nodiscard]] bool has(Quirk quirk) const { return (quirks & quirk) != 0; }
};

// The numbers are defaults. They matter because a nested config is often saved without its default values.
struct Family {
  std::string_view model_type;
  ropekit_pairing pairing;
  double theta;
  int hidden_size;
  int heads;
  int head_dim;
  int max_length;
  const Dialect* dialect;
};

// Describes a model that holds another. The inner config is under `key`, or else at the top level.
struct Wrapper {
  std::string_view model_type;
  std::string_view inner_type;
  std::string_view key = "text_config";
  bool any_inner_type = false;  // The inner config may name a type other than `inner_type`.
};

// These return null for an unknown type. A diffusers model's type is its class name.
const Family* find_family(std::string_view model_type);
const Wrapper* find_wrapper(std::string_view model_type);

// Says whether a wrapper's top level has rope settings that are not meant for its inner model.
bool has_own_rope_settings(std::string_view wrapper_type);

// Returns the type of a model's vision tower, for files that leave it out or give the model's own type there.
std::string vision_tower_type(std::string_view model_type);

// Says whether the type is known to rotate nothing.
bool has_no_rotation(std::string_view model_type);

// Returns the reason why no Rope describes this type, as the end of a sentence, or nothing.
std::string_view reason_to_refuse(std::string_view model_type);

// Says whether the family differs from Llama only in its default numbers.
bool rotates_like_llama(std::string_view model_type);

// This family stands in for an unknown model_type. It has no defaults, and takes every key at its word.
const Family& literal_family();

// This family describes the params.json of Meta and Mistral, which names no type.
const Family& params_family();

}  // namespace ropekit::detail
