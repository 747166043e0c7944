#include "host/simd/threads.hpp"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

#include "host/float_mode.hpp"

namespace ropekit::detail::simd {
namespace {

// Enough work to outlast a thread's start several times over, by `two_threads` in the CPU benchmark. A pool's
// figure is a guess.
constexpr int64_t kBytesPerThread = int64_t{4} << 20;
constexpr int64_t kBytesPerPoolTask = int64_t{128} << 10;
// Our threads take small tasks as they go, so one that starts late costs little.
constexpr int kTasksPerThread = 16;

struct Job {
  RangeFunction function;
  const void* body;
  int64_t items;
  int32_t tasks;

  [[nodiscard]] int64_t boundary(int64_t task) const {
    return items / tasks * task + std::min(task, items % tasks);
  }
};

void run_task(void* erased, int32_t task) {
  const Job& job = *static_cast<const Job*>(erased);
  const DefaultFloatMode mode;
  job.function(job.body, job.boundary(task), job.boundary(task + 1));
}

void run_on_new_threads(Job& job, int threads) {
  std::atomic<int32_t> next{0};
  const auto work = [&] {
    for (int32_t task = next++; task < job.tasks; task = next++) run_task(&job, task);
  };
  std::vector<std::jthread> helpers;
  helpers.reserve(threads - 1);
  try {
    while (std::ssize(helpers) < threads - 1) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // Outputs are already changing, so the call must finish: with the threads that it did get.
  }
  work();
}

}  // namespace

void for_ranges(const Target& target, int64_t items, int64_t bytes_per_item, RangeFunction function,
                const void* body) {
  Job job{function, body, items, 1};
  const int64_t share = target.parallel_for != nullptr ? kBytesPerPoolTask : kBytesPerThread;
  const int64_t repaid = target.threads > 1 ? items / (share / std::max<int64_t>(bytes_per_item, 1) + 1) : 1;
  const auto threads = static_cast<int>(std::min<int64_t>(repaid, target.threads));
  if (threads <= 1) {
    run_task(&job, 0);
  } else if (target.parallel_for != nullptr) {
    job.tasks = threads;
    target.parallel_for(target.pool, threads, run_task, &job);
  } else {
    job.tasks = static_cast<int32_t>(std::min<int64_t>(items, threads * kTasksPerThread));
    run_on_new_threads(job, threads);
  }
}

}  // namespace ropekit::detail::simd
