#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ropekit::detail {

// While it lives, this thread rounds to nearest, keeps subnormals and never traps. Engines often flush
// subnormals, which would change our bits.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  std::fenv_t saved_{};
};

#ifdef __x86_64__
// The same for f32 and f64 alone, which is cheap enough for a one-token call.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (unusual()) _mm_setcsr(kDefault);
  }
  ~DefaultFloatMode() {
    if (unusual()) _mm_setcsr(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  static constexpr uint32_t kDefault = 0x1F80;
  static constexpr uint32_t kStickyFlags = 0x3F;
  [[nodiscard]] bool unusual() const { return (saved_ & ~kStickyFlags) != kDefault; }

  uint32_t saved_ = _mm_getcsr();
};
#else
using DefaultFloatMode = DefaultFloatEnvironment;
#endif

}  // namespace ropekit::detail
