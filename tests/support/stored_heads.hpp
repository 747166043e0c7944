// A test's own reader of an output or a cache in any format, which judges what a call has left there.
#pragma once

#include <functional>

#include "tests/support/device.hpp"

namespace ropekit::test {

// Entry `index` of an array of `dtype` that starts `byte` bytes into the memory.
struct Entry {
  int64_t byte;
  DType dtype;
  int64_t index = 0;
};

// Where heads lie, and by what rule they are scaled. A row is a token of an output, or a slot of a cache.
struct StoredHeads {
  using Locate = std::function<Entry(int64_t row, int head, int channel_or_group)>;

  Array* memory = nullptr;
  int dim = 0;
  Locate value{};
  Locate scale{};  // It is empty if no scales are worked out.
  int group = 0;
  int tail = 0;
  double smallest_scale = 1e-6F;
  bool power_of_two = false;
  double given = 1;

  // A head's values, without `given`.
  [[nodiscard]] std::vector<double> read(int64_t row, int head) const;

  // Succeeds if the channels from `first` to `end` hold `exact`, to within `errors` and the format's
  // rounding. It flags the bytes that they take in `is_written`.
  ::testing::AssertionResult holds(int64_t row, int head, const std::vector<double>& exact,
                                   const std::vector<double>& errors, int first, int end,
                                   std::vector<bool>& is_written) const;
};

// A preset, or one of two formats that a caller might describe: "mxfp4", and "int8_with_tail", which has
// groups of 16 with f32 scales and a tail of 32.
const PageFormat& format_named(const std::string& name);

// K and V in the pages of such a format, as the manual lays them out. `page` is the bytes from one to the
// next.
std::pair<StoredHeads, StoredHeads> preset_heads(const std::string& name, Array& memory, int64_t page,
                                                 const Pages& pages, int head_dim);

}  // namespace ropekit::test
