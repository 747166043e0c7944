// Lets the caller stop a long call on the CPU, through ropekit_backend's `cancelled`.
#pragma once

#include <atomic>

#include "ropekit/cpp/error.hpp"

namespace ropekit::detail {

// One call's threads share this. Once any of them has been told to stop, so have all.
class Cancellation {
 public:
  Cancellation(int32_t (*ask)(void* data), void* data) : ask_(ask), data_(data) {}

  [[nodiscard]] bool possible() const { return ask_ != nullptr; }

  // Asks the caller. A loop that must not throw returns if this is true, and leaves the error to `finish`.
  [[nodiscard]] bool requested() const {
    if (possible() && !stopped_ && ask_(data_) != 0) stopped_ = true;
    return stopped_;
  }

  // Throws if some work may have been left undone.
  void finish() const {
    if (stopped_) throw Error(Status::cancelled, "the call was cancelled");
  }

  void throw_if_requested() const {
    if (requested()) finish();
  }

 private:
  int32_t (*ask_)(void* data);
  void* data_;
  mutable std::atomic<bool> stopped_ = false;
};

}  // namespace ropekit::detail
