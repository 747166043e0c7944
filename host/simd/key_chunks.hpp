// How a real key is read: as *chunks* of two whole vectors, x and y. A chunk that would run past its channels
// is moved back over others, which get a weight of zero there. So no head size needs a tail loop, and the
// queries and angles, which are few, are put in whatever order the keys load fastest.
#pragma once

#include <vector>

#include "ropekit/detail/channels.hpp"

namespace ropekit::detail::simd {

enum class ChunkForm {
  apart,     // x and y are each contiguous.
  even_odd,  // x and y alternate.
};

struct KeyChunks {
  struct Chunk {
    int x;  // The channel in the first lane.
    int y;
  };
  static constexpr int kUnused = -1;

  // The head must be wide enough.
  KeyChunks(const Channels& head, ChunkForm form, int lanes);
  static bool fit(const Channels& head, int lanes) { return head.head_dim >= 2 * lanes + head.offset % 2; }

  std::vector<Chunk> chunks;
  int rotary = 0;            // The first chunks hold pairs, and the rest pass through.
  std::vector<int> channel;  // [chunk][x, y][lane], or kUnused.
  std::vector<int> pair;     // [rotary chunk][lane], or kUnused.
};

}  // namespace ropekit::detail::simd
