#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "ropekit/cpp/backend.hpp"

namespace ropekit::test {

// Call this from SetUp. ROPEKIT_REQUIRE_GPU=1 turns the skip into a failure.
inline void skip_without_gpu() {
  if (cuda_device_count() > 0) return;
  const char* required = std::getenv("ROPEKIT_REQUIRE_GPU");
  if (required != nullptr && std::string(required) == "1") FAIL() << "no GPU, and ROPEKIT_REQUIRE_GPU is 1";
  GTEST_SKIP() << "no GPU";
}

}  // namespace ropekit::test
