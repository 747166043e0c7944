// Which threads a call from Python gets on the CPU.
#pragma once

#include "ropekit/cpp/backend.hpp"

namespace ropekit::python {

// Each gives a back end with at most `threads`. Zero asks for all that the caller has at this moment.

// Those are the cores that the calling thread may use.
Host on_own_threads(int threads);

// Those are `torch.get_num_threads()`. It borrows torch's pool, where that has enough and can be used.
Host on_torch_threads(int threads);

}  // namespace ropekit::python
