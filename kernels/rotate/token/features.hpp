// What a call may need of the token kernel.
#pragma once

#include <cstdint>

namespace ropekit::detail::gpu {

// A set of the bits below. A call or an operand *needs* some, and an instance of the kernel *has* some. An
// instance contains the code of its own features alone, and at run time it skips those that are not needed.
// Bit 0 is left out, since nvcc takes an instruction more to test it.
using Features = uint32_t;

// The call's positions and angles.
inline constexpr Features kIds = 1U << 1;         // There are ids, or offsets.
inline constexpr Features kWideIds = 1U << 2;     // They have 64 bits.
inline constexpr Features kFractions = 1U << 3;   // They are floats.
inline constexpr Features kAxes = 1U << 4;        // There is a row of them for each axis.
inline constexpr Features kRagged = 1U << 5;      // Positions count up within the sequences of `cu_seqlens`.
inline constexpr Features kShift = 1U << 6;       // A token at position 0 is left alone.
inline constexpr Features kTable = 1U << 7;       // Angles are read, and not worked out.
inline constexpr Features kHeadTables = 1U << 8;  // Each head has its own.
inline constexpr Features kStridedTables = 1U << 9;  // Those cannot be read as vectors.
inline constexpr Features kManyPairs =
    1U << 10;  // There are more than kFewPairs, whose steps make a launch larger.

// Loading an operand.
inline constexpr Features kReadsCache = 1U << 11;     // The input is the cache itself, as in a shift.
inline constexpr Features kPlainChannels = 1U << 12;  // Channels outside the rotary slice are read too.
inline constexpr Features kIdleRanks = 1U << 13;      // Some operand has too few channels for a whole team.
inline constexpr Features kActivationsByWords = 1U << 14;  // Floats are aligned to only four bytes.

// Its norm, which comes before the rotation or after it, and its pairing. V has none of these.
inline constexpr Features kNormBefore = 1U << 15;
inline constexpr Features kNormAfter = 1U << 16;
inline constexpr Features kNormOfHead = 1U << 17;
inline constexpr Features kNormAcrossHeads = 1U << 18;
inline constexpr Features kLayerNorm = 1U << 19;
inline constexpr Features kInterleaved = 1U << 20;
inline constexpr Features kSplitHalves = 1U << 21;

// Storing it.
inline constexpr Features kOutput = 1U << 22;          // Results are stored by token, in the input's dtype.
inline constexpr Features kSeparateOutput = 1U << 23;  // That is not in place.
inline constexpr Features kCopiedCache = 1U << 24;     // They go to a cache of the input's dtype.
inline constexpr Features kQuantizedCache = 1U << 25;  // They go to one of FP8 or int8.
inline constexpr Features kCacheByWords = 1U << 26;    // That one is aligned to only four bytes.
inline constexpr Features kSlots = 1U << 27;           // Without them, token t has slot t.
inline constexpr Features kGivenScale = 1U << 28;
inline constexpr Features kScaleInNorm = 1U << 29;  // The norm divides by the given scale as it goes.
inline constexpr Features kTokenScales = 1U << 30;
inline constexpr Features kScaleAcrossHeads = 1U << 31;  // The heads are pieces of one, with one token scale.

inline constexpr Features kNorm = kNormBefore | kNormAfter;
inline constexpr Features kCache = kCopiedCache | kQuantizedCache;
inline constexpr Features kEverything = ~1U;

inline constexpr int kFewPairs = 64;

}  // namespace ropekit::detail::gpu
