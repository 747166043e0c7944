// The C++17 API of ropekit: inline over the C API, and throwing ropekit::Error. docs/api.md is its manual.
#pragma once

#include "ropekit/cpp/attention.hpp"
#include "ropekit/cpp/backend.hpp"
#include "ropekit/cpp/backward.hpp"
#include "ropekit/cpp/cache.hpp"
#include "ropekit/cpp/decay.hpp"
#include "ropekit/cpp/error.hpp"
#include "ropekit/cpp/mrope.hpp"
#include "ropekit/cpp/pages.hpp"
#include "ropekit/cpp/rope.hpp"
#include "ropekit/cpp/rotate.hpp"
#include "ropekit/cpp/scaling.hpp"
#include "ropekit/cpp/tensor.hpp"
