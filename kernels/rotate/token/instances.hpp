// The instances of the token kernel that are compiled. Each costs code and compile time, so there is one only
// where real models would otherwise pay for features that they do not use.
#pragma once

#include "kernels/rotate/token/features.hpp"
#include "ropekit/detail/portable.hpp"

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
inline constexpr Features kStep = kRotate | kRagged | kRows;  // A language model's, without its formats.
inline constexpr Features kRmsNorm = kNormBefore | kNormOfHead;
inline constexpr Features kFp8 = kQuantizedCache | kGivenScale;
inline constexpr Features kComputed = kQuantizedCache | kTokenScales | kCacheByWords;

inline constexpr Features kFusedFp8 = kStep | kRmsNorm | kNormAfter | kFp8 | kScaleInNorm;
inline constexpr Features kFusedComputed = kStep | kRmsNorm | kComputed | kScaleAcrossHeads | kEither;
inline constexpr Features kImage = kRotate | kFractions | kNormBefore | kEither;
inline constexpr Features kShiftRows = kPositions | kRows | kReadsCache | kEither;
inline constexpr Features kOwnAngles = kHeadTables | kStridedTables;
inline constexpr Features kAligned = kEverything & ~kActivationsByWords;

// A call takes the first instance that has all that it needs, so the leanest come first.
inline constexpr Instance kInstances[] = {
    // f16 and bf16 at decode.
    {2, 8, Layout::decode, kRotate | kRagged | kSplitHalves},
    {2, 8, Layout::decode, kRotate | kRagged | kInterleaved},
    {2, 8, Layout::decode, kRotate | kRagged | kSplit},
    {2, 8, Layout::decode, kStep | kCopiedCache | kSplitHalves},
    {2, 8, Layout::decode, kStep | kCopiedCache | kInterleaved},
    {2, 8, Layout::decode, kStep | kCopiedCache | kSplit},
    {2, 8, Layout::decode, kFusedFp8 | kCopiedCache | kSplitHalves},
    {2, 8, Layout::decode, kFusedFp8 | kCopiedCache | kInterleaved},
    {2, 8, Layout::decode, kFusedFp8 | kCopiedCache | kSplit},
    {2, 8, Layout::decode, kShiftRows | kCopiedCache},
    {2, 8, Layout::decode, kFusedComputed},
    {2, 8, Layout::decode, kAligned},
    // Language models at prefill.
    {2, 8, Layout::prefill, kRotate | kSplit},
    {2, 8, Layout::prefill, kRotate | kInterleaved},
    {2, 8, Layout::prefill, kRotate | kRagged | kEither},
    {2, 8, Layout::prefill, kStep | kCopiedCache | kReadsCache | kEither},
    {2, 8, Layout::prefill, kStep | kRmsNorm | kNormAfter | kCopiedCache | kEither},
    {2, 8, Layout::prefill, kStep | kRmsNorm | kFp8 | kSplit},
    {2, 8, Layout::prefill, kFusedFp8 | kEither},
    {2, 8, Layout::prefill, kFusedComputed},
    // CogVideoX, Wan, OLMo, all else, and LTX-Video.
    {2, 8, Layout::prefill, kImage | kNormOfHead | kLayerNorm},
    {2, 8, Layout::prefill, kImage | kNormAcrossHeads | kHeadTables},
    {2, 8, Layout::prefill, kStep | kNormBefore | kNormAcrossHeads | kCopiedCache | kFp8 | kSplit},
    {2, 8, Layout::prefill,
     kEverything & ~kOwnAngles},  // With all of it, a thread would run out of registers.
    {2, 8, Layout::prefill,
     kImage | kNormOfHead | kNormAcrossHeads | kOwnAngles | kPlainChannels | kIdleRanks},
    // Narrow vectors: vision towers' heads of 72 or 88, and Pythia's 20 rotary channels.
    {2, 4, Layout::prefill, kRotate | kEither},
    {2, 4, Layout::prefill, kRotate | kRmsNorm | kEither},
    {2, 4, Layout::prefill, kAligned},
    {2, 2, Layout::prefill, kRotate | kEither},
    {2, 2, Layout::prefill, kAligned},
    // f32.
    {4, 4, Layout::decode, kRotate | kRagged | kEither},
    {4, 4, Layout::prefill, kRotate | kEither},
    {4, 4, Layout::prefill, kEverything},
    {4, 2, Layout::prefill, kAligned},
    // Shifts of FP8 and int8.
    {1, 8, Layout::decode, kShiftRows | kComputed},
    {1, 8, Layout::prefill, kShiftRows | kComputed},
    {1, 4, Layout::prefill, kShiftRows | kComputed},
};

}  // namespace sets

using sets::kInstances;

// Whether an instance takes what the leaner ones leave. Its code for one head is then too long to repeat for
// each.
ROPEKIT_HD constexpr bool is_general(Features features) {
  return (features & (kStridedTables | kActivationsByWords)) != 0;
}

// Without these features a thread fits in 64 registers at prefill, and so twice as many are resident.
constexpr bool is_light_on_registers(Features features) {
  return (features & (kNorm | kCache | kRagged)) == 0;
}

}  // namespace ropekit::detail::gpu
