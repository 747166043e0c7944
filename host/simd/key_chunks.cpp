#include "host/simd/key_chunks.hpp"

#include <algorithm>

namespace ropekit::detail::simd {

KeyChunks::KeyChunks(const Channels& head, ChunkForm form, int lanes) {
  const int stride = form == ChunkForm::even_odd ? 2 : 1;
  std::vector<bool> taken(head.head_dim);
  const auto take = [&](int wanted, bool may) {
    channel.push_back(may && !taken[wanted] ? wanted : kUnused);
    if (may) taken[wanted] = true;
  };

  for (int next = 0; next < head.pairs; next += lanes, ++rotary) {
    int first = next;
    while (head.y(first + lanes - 1) >= head.head_dim) --first;
    chunks.push_back({head.x(first), head.y(first)});
    const auto owned = [&](int i) { return i >= next && i < head.pairs; };
    for (int i = first; i < first + lanes; ++i) pair.push_back(owned(i) ? i : kUnused);
    for (int i = first; i < first + lanes; ++i) take(head.x(i), owned(i));
    for (int i = first; i < first + lanes; ++i) take(head.y(i), owned(i));
  }

  for (int next = 0; next < head.head_dim; ++next) {
    if (taken[next]) continue;
    const int x = std::min(next, head.head_dim - 2 * lanes);
    const int y = x + (form == ChunkForm::even_odd ? 1 : lanes);
    chunks.push_back({x, y});
    for (const int first : {x, y}) {
      for (int lane = 0; lane < lanes; ++lane) take(first + lane * stride, true);
    }
  }
}

}  // namespace ropekit::detail::simd
