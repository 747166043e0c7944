// What a call may need of the token kernel.
#pragma once

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail::gpu {

// A set of the bits below. A call or an operand *needs* some, and an instance of the kernel *has* some. An
// instance contains the code of its own features alone, and at run time it skips those that are not needed.
// An operand's are in the low word, and the call's own in the high one. Each word's bit 0 is left out, since
// nvcc takes an instruction more to test it.
using Features = uint64_t;

constexpr Features feature(int bit) { return Features{1} << bit; }

// The call's positions and angles.
inline constexpr Features kIds = feature(33);        // There are ids, or offsets.
inline constexpr Features kWideIds = feature(34);    // They have 64 bits.
inline constexpr Features kFractions = feature(35);  // They are floats.
inline constexpr Features kAxes = feature(36);       // There is a row of them for each axis.
inline constexpr Features kRagged = feature(37);  // Positions count up within the sequences of `cu_seqlens`.
inline constexpr Features kShift = feature(38);   // A token at position 0 is left alone.
inline constexpr Features kTable = feature(39);   // Angles are read, and not worked out.
inline constexpr Features kStridedTables = feature(41);  // Each head's own cannot be read as vectors.
inline constexpr Features kManyPairs = feature(42);      // More than kFewPairs make a launch larger.

// What only some families and formats need of an operand.
inline constexpr Features kPieces =
    feature(1);  // Each warp takes one piece of its heads, as wide as the slice.
inline constexpr Features kTwinHeads = feature(2);  // A team takes the rotary slices of two heads as one.
inline constexpr Features kNormAlone = feature(3);  // No rotation follows its norm, as in V.
inline constexpr Features kFactor = feature(4);
inline constexpr Features kConvertedCache = feature(5);  // Its cache is of another float, or is strided.
// Its e4m3 codes have an f32 scale for each head, which is a power of two. The next three widen that.
inline constexpr Features kGroups = feature(6);
inline constexpr Features kManyGroups = feature(7);  // A head has several, or their scales are bytes.
inline constexpr Features kTail = feature(9);        // Its rotary slice is in none, and is stored as bf16.
inline constexpr Features kAnyRule = feature(10);    // They have any codes and scales.

// Loading an operand.
inline constexpr Features kHeadTables = feature(8);      // Each head has its own angles.
inline constexpr Features kReadsCache = feature(11);     // The input is the cache itself, as in a shift.
inline constexpr Features kPlainChannels = feature(12);  // Channels outside the rotary slice are read too.
inline constexpr Features kIdleRanks = feature(13);  // Some operand has too few channels for a whole team.
inline constexpr Features kActivationsByWords = feature(14);  // Floats are aligned to only four bytes.

// Its norm, which comes before the rotation or after it, and its pairing. V has no pairing.
inline constexpr Features kNormBefore = feature(15);
inline constexpr Features kNormAfter = feature(16);
inline constexpr Features kNormOfHead = feature(17);
inline constexpr Features kNormAcrossHeads = feature(18);
inline constexpr Features kLayerNorm = feature(19);
inline constexpr Features kInterleaved = feature(20);
inline constexpr Features kSplitHalves = feature(21);

// Storing it.
inline constexpr Features kOutput = feature(22);  // Results are stored by token, in the input's dtype.
inline constexpr Features kSeparateOutput = feature(23);  // That is not in place.
inline constexpr Features kCopiedCache = feature(24);     // They go to a cache of the input's dtype.
inline constexpr Features kQuantizedCache = feature(25);  // They go to one of codes.
inline constexpr Features kCacheByWords = feature(26);    // That one is aligned to only four bytes.
inline constexpr Features kSlots = feature(27);           // Without them, token t has slot t.
inline constexpr Features kGivenScale = feature(28);
inline constexpr Features kScaleInNorm = feature(29);  // The norm divides by the given scale as it goes.
inline constexpr Features kTokenScales = feature(30);
inline constexpr Features kScaleAcrossHeads =
    feature(31);  // The heads are parts of one, with one token scale.

inline constexpr Features kNorm = kNormBefore | kNormAfter;
inline constexpr Features kCache = kCopiedCache | kConvertedCache | kQuantizedCache;
inline constexpr Features kWithMoreParams = kPieces | kFactor | kConvertedCache | kGroups;
inline constexpr Features kEverything = ~Features{0};

// A kernel holds either an operand's needs in one word, or the call's own with the two of its operands' that
// the angles depend on.
inline constexpr Features kOfCall = ~Features{UINT32_MAX} | kHeadTables | kPlainChannels;
ROPEKIT_HD constexpr uint32_t in_one_word(Features features) {
  return static_cast<uint32_t>(features | features >> 32);
}

inline constexpr int kFewPairs = 64;
inline constexpr int kWidestVector = 16;  // In elements.

}  // namespace ropekit::detail::gpu
