// Lets Python's signal handlers run during a long call, so that Ctrl-C stops it.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <optional>
#include <thread>

#include "ropekit/cpp/backend.hpp"

namespace ropekit::python {

namespace nb = nanobind;

// What a signal handler raised. The call had begun, so it must not be tried again.
struct Interrupted : nb::python_error {};

// Serves one call, on the thread that makes it.
class SignalWatch {
 public:
  // The call's back end must be given this.
  [[nodiscard]] Cancel cancel() { return {handler_raised, this}; }

  // Runs `body` without the GIL, and returns its result.
  template <class Body>
  auto run_unlocked(const Body& body) {
    try {
      const nb::gil_scoped_release unlocked;
      return body();
    } catch (const Error&) {
      if (raised_) throw Interrupted();
      throw;
    }
  }

 private:
  static int32_t handler_raised(void* watch) noexcept;

  std::thread::id caller_ = std::this_thread::get_id();
  std::optional<std::chrono::steady_clock::time_point> next_look_;
  bool raised_ = false;
};

}  // namespace ropekit::python
