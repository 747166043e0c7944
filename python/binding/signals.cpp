#include "python/binding/signals.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace ropekit::python {

int32_t SignalWatch::handler_raised(void* watch) noexcept {
  // Taking the GIL from a busy thread takes 5 ms, so a call does that seldom, and a short one never.
  constexpr std::chrono::milliseconds kInterval{100};
  SignalWatch& self = *static_cast<SignalWatch*>(watch);
  if (std::this_thread::get_id() != self.caller_) return 0;
  const auto now = std::chrono::steady_clock::now();
  if (!self.next_look_) self.next_look_ = now + kInterval;
  if (now < *self.next_look_) return 0;
  self.next_look_ = now + kInterval;
  // Only the main thread runs handlers. Another one that took the GIL as Python exits would be ended in here.
  if (syscall(SYS_gettid) != getpid()) return 0;
  const nb::gil_scoped_acquire locked;
  self.raised_ = PyErr_CheckSignals() != 0;
  return self.raised_ ? 1 : 0;
}

}  // namespace ropekit::python
