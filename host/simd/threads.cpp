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

// Enough work to outlast a thread's start several times over, or the hand-over to a pool that is warm, which
// can take 15 microseconds.
constexpr int64_t kBytesPerThread = int64_t{4} << 20;
constexpr int64_t kBytesPerPoolThread = int64_t{512} << 10;
// Threads take a large call's tasks as they go, so one that starts late or is slow costs little.
constexpr int64_t kBytesPerTask = int64_t{1} << 20;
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
  std::atomic<int32_t> next_task = 0;

  [[nodiscard]] int64_t boundary(int64_t task) const {
    return items / tasks * task + std::min(task, items % tasks);
  }
};

void run_task(const Job& job, int32_t task) {
  const DefaultFloatMode mode;
  int64_t begin = job.boundary(task);
  const int64_t end = job.boundary(task + 1);
  const int64_t piece = job.cancellation.possible() ? kBytesPerAsking / job.bytes_per_item + 1 : end - begin;
  for (; begin < end; begin += piece) {
    if (begin != 0 && job.cancellation.requested()) return;
    job.function(job.body, begin, std::min(begin + piece, end));
  }
}

// Runs one task, and then any that nobody has taken.
void run_tasks_from(void* erased, int32_t first) {
  Job& job = *static_cast<Job*>(erased);
  for (int32_t task = first; task < job.tasks; task = job.next_task++) run_task(job, task);
}

void run_on_new_threads(Job& job, int threads) {
  std::mutex lock;
  std::condition_variable progress;
  size_t finished = 0;
  const auto work = [&] {
    run_tasks_from(&job, job.next_task++);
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
  // Counts the shares of `bytes` or more into which the items can be cut.
  const auto shares = [&](int64_t bytes) { return items / (bytes / job.bytes_per_item + 1); };
  const int64_t least = target.parallel_for != nullptr ? kBytesPerPoolThread : kBytesPerThread;
  const auto threads =
      static_cast<int>(target.threads > 1 ? std::min<int64_t>(shares(least), target.threads) : 1);
  if (threads <= 1) {
    run_task(job, 0);
  } else {
    job.tasks =
        static_cast<int32_t>(std::clamp<int64_t>(shares(kBytesPerTask), threads, threads * kTasksPerThread));
    if (target.parallel_for != nullptr) {
      // In a small call each thread then keeps the part that its own cache is likely to hold.
      job.next_task = threads;
      target.parallel_for(target.pool, threads, run_tasks_from, &job);
    } else {
      run_on_new_threads(job, threads);
    }
  }
  target.cancellation.finish();
}

}  // namespace ropekit::detail::simd
