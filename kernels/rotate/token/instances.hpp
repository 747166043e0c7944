// The instances of the token kernel that are compiled. Each costs code and compile time, so there is one only
// where real models would otherwise pay for features that they do not use.
#pragma once

#include "kernels/rotate/call.hpp"
#include "kernels/rotate/token/features.hpp"

namespace ropekit::detail::gpu {

enum class Layout { decode, prefill };  // See plan.hpp. The second can take any number of tokens.

// One compiled form of the kernel. It exists for each dtype of its element size.
struct Instance {
  int element_size;
  int width;  // The elements in a vector.
  Layout layout;
  Features features;
};

namespace sets {

// Only models with split halves have large heads.
inline constexpr Features kSplit = kSplitHalves | kManyPairs;
inline constexpr Features kEither = kSplit | kInterleaved;

inline constexpr Features kPositions = kIds | kWideIds | kAxes | kShift;
inline constexpr Features kRotate = kPositions | kTable | kOutput | kSeparateOutput;
inline constexpr Features kRows = kSlots | kPlainChannels | kIdleRanks;
inline constexpr Features kLanguage = kRotate | kRagged | kRows;  // A language model's, without its formats.
inline constexpr Features kRmsNorm = kNormBefore | kNormOfHead;
inline constexpr Features kFp8 = kQuantizedCache | kGivenScale;
inline constexpr Features kTokenScaled = kQuantizedCache | kTokenScales | kCacheByWords;

inline constexpr Features kFusedFp8 = kLanguage | kRmsNorm | kNormAfter | kFp8 | kScaleInNorm;
inline constexpr Features kFusedTokenScaled =
    kLanguage | kRmsNorm | kTokenScaled | kScaleAcrossHeads | kEither;
inline constexpr Features kImage = kRotate | kFractions | kNormBefore | kEither;
inline constexpr Features kShiftRows = kPositions | kRows | kReadsCache | kEither;
inline constexpr Features kOwnAngles = kHeadTables | kStridedTables;
inline constexpr Features kFewEither = kSplitHalves | kInterleaved;

// The newer families' steps. A norm on MLA's latent goes across the heads that it is cut into.
inline constexpr Features kPlainOrFp8 = kLanguage | kCopiedCache | kFp8 | kScaleInNorm;
inline constexpr Features kLatentNorm = kNormBefore | kNormAcrossHeads | kNormAlone;
inline constexpr Features kLatent = kPlainOrFp8 | kLatentNorm | kPieces | kFactor | kInterleaved;
inline constexpr Features kNormOnV = kPlainOrFp8 | kRmsNorm | kNormAlone | kFactor | kSplit;
inline constexpr Features kGrouped = kLanguage | kQuantizedCache | kGroups;
inline constexpr Features kDsMla = kGrouped | kLatentNorm | kCopiedCache | kTwinHeads | kInterleaved;
inline constexpr Features kDsV4 = kGrouped | kRmsNorm | kManyGroups | kTail | kInterleaved;
inline constexpr Features kIndexer = kGrouped | kRmsNorm | kLayerNorm | kFactor | kFewEither;
inline constexpr Features kNvfp4 = kGrouped | kRmsNorm | kManyGroups | kAnyRule | kGivenScale | kFewEither;
inline constexpr Features kShiftGroups =
    kShiftRows | kQuantizedCache | kCacheByWords | kGroups | kManyGroups | kAnyRule;

// No one instance has the registers for everything, so the newer features have general instances of their
// own.
inline constexpr Features kNewer = kWithMoreParams | kTwinHeads | kNormAlone | kManyGroups | kTail | kAnyRule;
inline constexpr Features kAllOlder = kEverything & ~kNewer;
inline constexpr Features kAllButWords = kAllOlder & ~kActivationsByWords;
inline constexpr Features kAnyFloats = kFusedFp8 | kFusedTokenScaled | kLatent | kConvertedCache;
inline constexpr Features kAnyGroups = kNvfp4 | kDsV4 | kLatent | kNormAfter | kCacheByWords | kManyPairs;

// A call takes the first instance that has all that it needs, so the leanest come first.
inline constexpr Instance kInstances[] = {
    // f16 and bf16 at decode. The common calls have one for each pairing, and one for large heads.
    {2, 8, Layout::decode, kRotate | kRagged | kSplitHalves},
    {2, 8, Layout::decode, kRotate | kRagged | kInterleaved},
    {2, 8, Layout::decode, kRotate | kRagged | kSplit},
    {2, 8, Layout::decode, kLanguage | kCopiedCache | kSplitHalves},
    {2, 8, Layout::decode, kLanguage | kCopiedCache | kInterleaved},
    {2, 8, Layout::decode, kLanguage | kCopiedCache | kSplit},
    {2, 8, Layout::decode, kFusedFp8 | kCopiedCache | kSplitHalves},
    {2, 8, Layout::decode, kFusedFp8 | kCopiedCache | kInterleaved},
    {2, 8, Layout::decode, kFusedFp8 | kCopiedCache | kSplit},
    {2, 8, Layout::decode, kShiftRows | kCopiedCache},
    {2, 8, Layout::decode, kFusedTokenScaled},
    {2, 8, Layout::decode, kAllButWords},
    // The newer families. Where it can, a step into groups takes narrower vectors, and so more threads.
    {2, 8, Layout::decode, kLatent},
    {2, 8, Layout::decode, kNormOnV},
    {2, 8, Layout::decode, kDsMla},
    {2, 8, Layout::decode, kDsV4},
    {2, 4, Layout::decode, kIndexer},
    {2, 4, Layout::decode, kNvfp4},
    // Language models at prefill.
    {2, 8, Layout::prefill, kRotate | kSplit},
    {2, 8, Layout::prefill, kRotate | kInterleaved},
    {2, 8, Layout::prefill, kRotate | kRagged | kEither},
    {2, 8, Layout::prefill, kLanguage | kCopiedCache | kReadsCache | kEither},
    {2, 8, Layout::prefill, kLanguage | kRmsNorm | kNormAfter | kCopiedCache | kEither},
    {2, 8, Layout::prefill, kLanguage | kRmsNorm | kFp8 | kSplit},
    {2, 8, Layout::prefill, kFusedFp8 | kEither},
    {2, 8, Layout::prefill, kFusedTokenScaled},
    {2, 8, Layout::prefill, kFusedFp8 | kFusedTokenScaled | kCopiedCache},  // Formats that are mixed.
    {2, 8, Layout::prefill,
     kLanguage | kNormBefore | kNormAcrossHeads | kCopiedCache | kFp8 | kSplit},  // OLMo.
    // Image and video models: CogVideoX, Wan, and LTX-Video.
    {2, 8, Layout::prefill, kImage | kNormOfHead | kLayerNorm},
    {2, 8, Layout::prefill, kImage | kNormAcrossHeads | kHeadTables},
    {2, 8, Layout::prefill,
     kImage | kNormOfHead | kNormAcrossHeads | kOwnAngles | kPlainChannels | kIdleRanks},
    // All else. With shifts or each head's own angles too, a thread would run out of registers.
    {2, 8, Layout::prefill, kAllOlder & ~kReadsCache & ~kOwnAngles},
    // MLA, a norm on V, a factor on Q, and scales for groups.
    {2, 8, Layout::prefill, kLatent},
    {2, 8, Layout::prefill, kNormOnV},
    {2, 8, Layout::prefill, kDsMla | kDsV4},
    {2, 8, Layout::prefill, kIndexer},
    {2, 8, Layout::prefill, kAnyFloats},
    {2, 8, Layout::prefill, kAnyGroups},
    // Heads of over 512 that cannot be cut into pieces, such as MLA's with a scale for each.
    {2, 16, Layout::prefill, kNormOnV | kTokenScales | kInterleaved},
    // Vision towers' heads of 72 or 88.
    {2, 4, Layout::prefill, kRotate | kEither},
    {2, 4, Layout::prefill, kRotate | kRmsNorm | kEither},
    {2, 4, Layout::prefill, kAllButWords},
    // Pythia's 20 rotary channels.
    {2, 2, Layout::prefill, kRotate | kEither},
    {2, 2, Layout::prefill, kAllButWords},
    // f32. The widest is for Gemma 4's heads of 512.
    {4, 4, Layout::decode, kRotate | kRagged | kEither},
    {4, 4, Layout::prefill, kRotate | kEither},
    {4, 4, Layout::prefill, kAllOlder},
    {4, 4, Layout::prefill, kAnyFloats},
    {4, 8, Layout::prefill, kLanguage | kRmsNorm | kNormAlone | kCopiedCache | kEither},
    {4, 2, Layout::prefill, kAllButWords},
    // Shifts of codes.
    {1, 8, Layout::decode, kShiftRows | kQuantizedCache},
    {1, 8, Layout::decode, kShiftRows | kTokenScaled},
    {1, 8, Layout::prefill, kShiftRows | kTokenScaled},
    {1, 8, Layout::prefill, kShiftGroups},
    {1, 4, Layout::prefill, kShiftRows | kTokenScaled},
};

}  // namespace sets

using sets::kInstances;

// Whether an instance takes what the leaner ones leave. Its code for one head is then too long to repeat for
// each.
ROPEKIT_HD constexpr bool is_general(Features features) {
  return (features & (kStridedTables | kActivationsByWords | kConvertedCache | kAnyRule)) != 0;
}

// The most heads that a team takes at prefill. A thread holds their data in 32 registers, which the values
// and angles of 16 pairs do not leave it.
ROPEKIT_HD constexpr int most_team_heads(int width, int element_size) {
  if (width == kWidestVector) return 1;
  return width * element_size > kVectorBytes ? kMaxTeamHeads / 2 : kMaxTeamHeads;
}

// Without these features a thread fits in 64 registers at prefill, and so twice as many are resident.
constexpr bool is_light_on_registers(Features features) {
  return (features & (kNorm | kCache | kRagged)) == 0;
}

}  // namespace ropekit::detail::gpu
