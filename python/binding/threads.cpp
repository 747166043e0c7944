#include "python/binding/threads.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <ctime>
#include <fstream>
#include <sstream>
#include <string>

namespace ropekit::python {
namespace {

// Asking the kernel would add a third to a small call, so an answer lasts for one tick of the coarse clock.
int usable_cores() {
  static timespec asked{};  // The GIL guards these.
  static pthread_t asker{};
  static int cores = 1;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (now.tv_nsec != asked.tv_nsec || now.tv_sec != asked.tv_sec || asker != pthread_self()) {
    asked = now;
    asker = pthread_self();
    if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) cores = CPU_COUNT(&allowed);
  }
  return cores;
}

// Linux marks a process that has been forked and has not run a new program since.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status, field;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));  // The program's name may hold anything.
  for (int i = 0; i < 6; ++i) fields >> field;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

// torch's pool, through two functions of its stable C interface. They are looked up in the loaded library, so
// that ropekit builds and runs without torch.
class TorchPool {
 public:
  static TorchPool& get() {
    static TorchPool pool;
    return pool;
  }

  [[nodiscard]] int size() const {
    uint32_t count = 0;
    return get_num_threads_ != nullptr && get_num_threads_(&count) == 0 ? static_cast<int>(count) : 1;
  }

  // A fork leaves OpenMP's threads behind, and the child would wait for them for ever.
  [[nodiscard]] bool is_usable() const { return !is_in_fork_; }

  static void run(void* pool, int32_t count, void (*task)(void*, int32_t), void* task_data) {
    struct Tasks {
      decltype(task) function;
      void* data;
    } tasks{task, task_data};
    const auto run_range = [](int64_t begin, int64_t end, void* erased) {
      const Tasks& all = *static_cast<Tasks*>(erased);
      for (int64_t i = begin; i < end; ++i) all.function(all.data, static_cast<int32_t>(i));
    };
    // It fails only if a task throws, and ours do not.
    static_cast<TorchPool*>(pool)->parallel_for_(0, count, 1, run_range, &tasks);
  }

 private:
  TorchPool() {
    void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    get_num_threads_ = reinterpret_cast<decltype(get_num_threads_)>(dlsym(library, "torch_get_num_threads"));
    parallel_for_ = reinterpret_cast<decltype(parallel_for_)>(dlsym(library, "torch_parallel_for"));
    pthread_atfork(nullptr, nullptr, [] { get().is_in_fork_ = true; });
  }

  int32_t (*get_num_threads_)(uint32_t* count);
  int32_t (*parallel_for_)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                           void* data);
  bool is_in_fork_ = was_forked();
};

}  // namespace

Host on_own_threads(int threads) { return {.threads = threads != 0 ? threads : usable_cores()}; }

Host on_torch_threads(int threads) {
  TorchPool& pool = TorchPool::get();
  const int size = pool.size(), wanted = threads != 0 ? threads : size;
  if (wanted > size || !pool.is_usable()) return {.threads = wanted};
  return {.threads = wanted, .parallel_for = TorchPool::run, .pool = &pool};
}

}  // namespace ropekit::python
