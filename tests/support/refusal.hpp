#pragma once

#include <gtest/gtest.h>

#include <string>

#include "ropekit/cpp/error.hpp"

namespace ropekit::test {

// Succeeds if `action` throws an Error whose message contains `words`.
template <class Action>
::testing::AssertionResult refused(const Action& action, const std::string& words) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string(error.what()).find(words) != std::string::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << '"' << error.what() << "\" lacks \"" << words << '"';
  }
  return ::testing::AssertionFailure() << "accepted, where \"" << words << "\" was expected";
}

}  // namespace ropekit::test
