#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace ropekit::test {

// The standard distributions differ between libraries, and a failing seed must replay anywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  int below(int count) { return static_cast<int>(between(0, count - 1)); }
  bool one_in(int count) { return below(count) == 0; }
  // From -1 to 1.
  double real() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ropekit::test
