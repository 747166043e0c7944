#include "host/simd/threads.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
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
// How often a call asks whether it is cancelled: while it works, and while it waits for its other threads.
constexpr int64_t kBytesPerAsking = int64_t{32} << 20;
constexpr std::chrono::milliseconds kWaitPerAsking{10};

struct Job {
  RangeFunction function;
  const void* body;
  int64_t items;
  int32_t tasks;
  int64_t bytes_per_item;
  const Cancellation& cancellation;

  [[nodiscard]] int64_t boundary(int64_t task) const {
    return items / tasks * task + std::min(task, items % tasks);
  }
};

void run_task(void* erased, int32_t task) {
  const Job& job = *static_cast<const Job*>(erased);
  const DefaultFloatMode mode;
  int64_t begin = job.boundary(task);
  const int64_t end = job.boundary(task + 1);
  const int64_t piece = job.cancellation.possible() ? kBytesPerAsking / job.bytes_per_item + 1 : end - begin;
  for (; begin < end; begin += piece) {
    if (begin != 0 && job.cancellation.requested()) return;
    job.function(job.body, begin, std::min(begin + piece, end));
  }
}

void run_on_new_threads(Job& job, int threads) {
  std::atomic<int32_t> next{0};
  std::mutex lock;
  std::condition_variable progress;
  size_t finished = 0;
  const auto work = [&] {
    for (int32_t task = next++; task < job.tasks; task = next++) run_task(&job, task);
    const std::lock_guard held(lock);
    ++finished;
    progress.notify_one();
  };
  std::vector<std::jthread> helpers;
  helpers.reserve(threads - 1);
  try {
    while (std::ssize(helpers) < threads - 1) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // Outputs are already changing, so the call must finish: with the threads that it did get.
  }
  work();
  // Only the calling thread may be able to learn of a cancellation, as in Python.
  const auto all_finish_soon = [&] {
    std::unique_lock held(lock);
    return progress.wait_for(held, kWaitPerAsking, [&] { return finished > helpers.size(); });
  };
  while (job.cancellation.possible() && !all_finish_soon() && !job.cancellation.requested()) {
  }
}

}  // namespace

void for_ranges(const Target& target, int64_t items, int64_t bytes_per_item, RangeFunction function,
                const void* body) {
  Job job{function, body, items, 1, std::max<int64_t>(bytes_per_item, 1), target.cancellation};
  const int64_t share = target.parallel_for != nullptr ? kBytesPerPoolTask : kBytesPerThread;
  const int64_t repaid = target.threads > 1 ? items / (share / job.bytes_per_item + 1) : 1;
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
  target.cancellation.finish();
}

}  // namespace ropekit::detail::simd
