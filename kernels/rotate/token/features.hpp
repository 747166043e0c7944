// What a call may need of the token kernel, and the instances of it that are compiled.
#pragma once

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail::gpu {

// A set of the bits below. An operand *needs* some, and an instance *has* some. An instance contains the code
// of its own features alone, and at run time it skips those that the operand does not need.
using Features = uint32_t;

// The steps on one operand. Bit 0 is left out, since nvcc takes an instruction more to test it.
inline constexpr Features kInterleaved = 1U << 1;
inline constexpr Features kSplitHalves = 1U << 2;
inline constexpr Features kNormBefore = 1U << 3;  // The rotation.
inline constexpr Features kNormAfter = 1U << 4;
inline constexpr Features kOutput = 1U << 5;  // Results are stored by token, in the input's dtype.
inline constexpr Features kQuantizedCache = 1U << 6;
inline constexpr Features kGivenScale = 1U << 7;
inline constexpr Features kCopiedCache = 1U << 8;
inline constexpr Features kSeparateOutput = 1U << 9;  // That output is not the input.
inline constexpr Features kSlots = 1U << 10;          // Without them, token t has slot t.
inline constexpr Features kScaleInNorm = 1U << 11;    // The norm divides by the given scale as it goes.
inline constexpr Features kPlainChannels = 1U << 12;  // Channels outside the rotary slice are read too.
inline constexpr Features kNormOfHead = 1U << 13;
inline constexpr Features kLayerNorm = 1U << 14;
inline constexpr Features kNormAcrossHeads = 1U << 15;
inline constexpr Features kTokenScales = 1U << 16;
inline constexpr Features kScaleAcrossHeads = 1U << 17;  // The heads are pieces of one, with one token scale.
inline constexpr Features kReadsCache = 1U << 18;        // The input is the cache itself, as in a shift.
inline constexpr Features kHeadTables = 1U << 19;        // Each head has its own angles.
inline constexpr Features kStridedTables = 1U << 20;     // They cannot be read as vectors.
// These two move a vector four bytes at a time, since it has no better alignment.
inline constexpr Features kActivationsByWords = 1U << 21;
inline constexpr Features kCacheByWords = 1U << 22;

// The call's angles. With neither a table nor fractions they are worked out from whole positions.
inline constexpr Features kTable = 1U << 23;
inline constexpr Features kRagged = 1U << 24;
inline constexpr Features kAxes = 1U << 25;
inline constexpr Features kShift = 1U << 26;
inline constexpr Features kFractions = 1U << 27;
inline constexpr Features kIds = 1U << 28;        // Or offsets.
inline constexpr Features kWideIds = 1U << 29;    // They have 64 bits.
inline constexpr Features kIdleRanks = 1U << 30;  // Some operand has too few channels for a whole team.
inline constexpr Features kManyPairs = 1U << 31;  // More than kFewPairs, whose steps make a launch larger.

inline constexpr int kFewPairs = 64;

inline constexpr Features kEverything = ~1U;
inline constexpr Features kCache = kCopiedCache | kQuantizedCache;
inline constexpr Features kNorm = kNormBefore | kNormAfter;

// Without these features a thread fits in 64 registers at prefill, and so twice as many are resident.
constexpr bool is_light_on_registers(Features features) {
  return (features & (kNorm | kCache | kRagged)) == 0;
}

// One compiled form of the kernel. It exists for each dtype of its element size.
struct Instance {
  int element_size;
  int width;    // The elements in a vector.
  bool decode;  // It has the layout for few tokens. The other layout can take any number.
  Features features;
};

namespace sets {

inline constexpr Features kSplit =
    kSplitHalves | kManyPairs;  // Only models with split halves have large heads.
inline constexpr Features kEither = kSplit | kInterleaved;

inline constexpr Features kPositions = kIds | kWideIds | kAxes | kShift;
inline constexpr Features kRotate = kPositions | kTable | kOutput | kSeparateOutput;
inline constexpr Features kRows = kSlots | kPlainChannels | kIdleRanks;
inline constexpr Features kStep =
    kRotate | kRagged | kRows;  // That of a language model, without its formats.
inline constexpr Features kRmsNorm = kNormBefore | kNormOfHead;
inline constexpr Features kFp8 = kQuantizedCache | kGivenScale;
inline constexpr Features kAnyFp8 = kFp8 | kScaleInNorm;
inline constexpr Features kComputed = kQuantizedCache | kTokenScales | kCacheByWords;
inline constexpr Features kImage = kRotate | kFractions | kNormBefore;
inline constexpr Features kShiftRows = kPositions | kRows | kReadsCache | kEither;
inline constexpr Features kAligned = kEverything & ~kActivationsByWords;

inline constexpr Features kFusedDecode = kStep | kRmsNorm | kNormAfter | kCopiedCache | kAnyFp8;
inline constexpr Features kFusedComputed = kStep | kRmsNorm | kComputed | kScaleAcrossHeads | kEither;

}  // namespace sets

// Whether an instance takes whatever the leaner ones leave.
ROPEKIT_HD constexpr bool is_general(Features features) { return (sets::kAligned & ~features) == 0; }

// A call takes the first instance that has all that it needs, so the leanest come first.
inline constexpr Instance kInstances[] = {
    {2, 8, true, sets::kRotate | kRagged | kSplitHalves},
    {2, 8, true, sets::kRotate | kRagged | kInterleaved},
    {2, 8, true, sets::kRotate | kRagged | sets::kSplit},
    {2, 8, true, sets::kStep | kCopiedCache | kSplitHalves},
    {2, 8, true, sets::kStep | kCopiedCache | kInterleaved},
    {2, 8, true, sets::kStep | kCopiedCache | sets::kSplit},
    {2, 8, true, sets::kFusedDecode | kSplitHalves},
    {2, 8, true, sets::kFusedDecode | kInterleaved},
    {2, 8, true, sets::kFusedDecode | sets::kSplit},
    {2, 8, true, sets::kShiftRows | kCopiedCache},
    {2, 8, true, sets::kFusedComputed},
    {2, 8, true, sets::kAligned},

    {2, 8, false, sets::kRotate | sets::kSplit},
    {2, 8, false, sets::kRotate | kInterleaved},
    {2, 8, false, sets::kRotate | kRagged | sets::kEither},
    {2, 8, false, sets::kStep | kCopiedCache | kReadsCache | sets::kEither},
    {2, 8, false, sets::kStep | sets::kRmsNorm | kNormAfter | kCopiedCache | sets::kEither},
    {2, 8, false, sets::kStep | sets::kRmsNorm | sets::kFp8 | sets::kSplit},
    {2, 8, false, sets::kStep | sets::kRmsNorm | kNormAfter | sets::kAnyFp8 | sets::kEither},
    {2, 8, false, sets::kFusedComputed},
    {2, 8, false, sets::kImage | kNormOfHead | kLayerNorm | sets::kEither},
    {2, 8, false, sets::kImage | kNormAcrossHeads | kHeadTables | sets::kEither},
    {2, 8, false, sets::kStep | kNormBefore | kNormAcrossHeads | kCopiedCache | sets::kFp8 | sets::kSplit},
    {2, 8, false, kEverything},
    {2, 4, false, sets::kRotate | sets::kEither},
    {2, 4, false, sets::kRotate | sets::kRmsNorm | sets::kEither},
    {2, 4, false, sets::kAligned},
    {2, 2, false, sets::kAligned},

    {4, 4, true, sets::kRotate | kRagged | sets::kEither},
    {4, 4, false, sets::kRotate | sets::kEither},
    {4, 4, false, kEverything},
    {4, 2, false, sets::kAligned},

    {1, 8, true, sets::kShiftRows | sets::kComputed},
    {1, 8, false, sets::kShiftRows | sets::kComputed},
    {1, 4, false, sets::kShiftRows | sets::kComputed},
};

}  // namespace ropekit::detail::gpu
