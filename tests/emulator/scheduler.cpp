// Runs a launch block by block, with a fiber for each thread. This file is built without sanitizers, and
// switches fibers with no synchronisation, so TSan sees only the ordering that CUDA promises within a block.
#include <cuda_runtime.h>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <vector>

#ifdef ROPEKIT_EMULATOR_TSAN
#include <sanitizer/tsan_interface.h>
#endif

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace ropekit::emulator {
namespace {

#ifdef ROPEKIT_EMULATOR_TSAN
void* new_identity() { return __tsan_create_fiber(0); }
void* own_identity() { return __tsan_get_current_fiber(); }
void become(void* identity) { __tsan_switch_to_fiber(identity, __tsan_switch_to_fiber_no_sync); }
void release(void* point) { __tsan_release(point); }
void acquire(void* point) { __tsan_acquire(point); }
#else
void* new_identity() { return nullptr; }
void* own_identity() { return nullptr; }
void become(void*) {}
void release(void*) {}
void acquire(void*) {}
#endif

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = 48 << 10;
constexpr size_t kStackBytes = 256 << 10;

enum class State { ready, at_barrier, at_warp_meeting, done };

struct Thread {
  boost::context::fiber fiber;
  boost::context::fiber scheduler;
  void* identity = new_identity();
  State state = State::done;
  unsigned mask = 0;
  int source = 0;
  uint64_t offered = 0;
  uint64_t taken = 0;
  unsigned ayes = 0;  // The lanes that offered anything but zero.
  unsigned barriers = 0;
  unsigned warp_barriers = 0;
};

struct Machine {
  std::mutex one_launch;
  std::deque<Thread> threads;  // Fibers are kept from launch to launch.
  int size = 0;
  int current = 0;
  void (*body)(const void*) = nullptr;
  const void* closure = nullptr;
  void* identity = nullptr;
  std::vector<char> shared;
  // Addresses for TSan. Barriers alternate between two, or a thread that has run ahead would order the
  // others.
  char start = 0, finish = 0, barrier[2] = {}, warp_barrier[kMaxThreads / kWarp][2] = {};
};

Machine& machine = *new Machine;  // Never destroyed, since its fibers never return.

[[noreturn]] void die(const char* reason) {
  std::fprintf(stderr, "emulator: %s, in block %u\n", reason, blockIdx.x);
  std::abort();
}

Thread& self() { return machine.threads[machine.current]; }

void pause(State state) {
  Thread& thread = self();
  thread.state = state;
  become(machine.identity);
  thread.scheduler = std::move(thread.scheduler).resume();
}

boost::context::fiber run_threads_forever(boost::context::fiber&& scheduler) {
  self().scheduler = std::move(scheduler);
  for (;;) {
    acquire(&machine.start);
    machine.body(machine.closure);
    release(&machine.finish);
    pause(State::done);
  }
}

void resume(int index) {
  const auto flat = static_cast<unsigned>(index);
  threadIdx = {flat % blockDim.x, flat / blockDim.x % blockDim.y, flat / blockDim.x / blockDim.y};
  machine.current = index;
  Thread& thread = self();
  become(thread.identity);
  thread.fiber = std::move(thread.fiber).resume();
}

// Completes the meeting that this thread waits at, if every lane of its mask has come.
bool complete_warp_meeting(int index) {
  const int first = index / kWarp * kWarp;
  const unsigned mask = machine.threads[index].mask;
  std::vector<Thread*> lanes;
  unsigned ayes = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    if ((mask >> lane & 1) == 0) continue;
    if (first + lane >= machine.size) die("a mask names a lane that does not exist");
    Thread& other = machine.threads[first + lane];
    if (other.state != State::at_warp_meeting || other.mask != mask) return false;
    lanes.push_back(&other);
    if (other.offered != 0) ayes |= 1U << lane;
  }
  for (Thread* lane : lanes) {
    lane->taken = machine.threads[first + lane->source].offered;
    lane->ayes = ayes;
    lane->state = State::ready;
  }
  return true;
}

// Wakes some threads. False once all are done.
bool wake() {
  int woken = 0, waiting = 0, done = 0;
  for (int i = 0; i < machine.size; ++i) {
    if (machine.threads[i].state == State::at_warp_meeting) woken += complete_warp_meeting(i) ? 1 : 0;
    waiting += machine.threads[i].state == State::at_barrier ? 1 : 0;
    done += machine.threads[i].state == State::done ? 1 : 0;
  }
  if (woken != 0 || done == machine.size) return woken != 0;
  if (waiting != machine.size) die("divergent barrier or shuffle");
  for (int i = 0; i < machine.size; ++i) machine.threads[i].state = State::ready;
  return true;
}

void run_block() {
  std::fill(machine.shared.begin(), machine.shared.end(), '\xFF');
  for (int i = 0; i < machine.size; ++i) {
    machine.threads[i].state = State::ready;
    machine.threads[i].barriers = machine.threads[i].warp_barriers = 0;
  }
  release(&machine.start);
  do {
    for (int i = 0; i < machine.size; ++i) {
      if (machine.threads[i].state == State::ready) resume(i);
    }
  } while (wake());
  acquire(&machine.finish);
}

bool within_limits(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  return threads >= 1 && threads <= kMaxThreads && block.z <= 64 && grid.x >= 1 && grid.x < 1U << 31 &&
         grid.y >= 1 && grid.y < 1U << 16 && grid.z >= 1 && grid.z < 1U << 16 &&
         config.dynamicSmemBytes <= kMaxSharedBytes;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, void (*thread)(const void*), const void* closure) {
  if (!within_limits(config)) return cudaErrorInvalidConfiguration;
  const std::lock_guard lock(machine.one_launch);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  machine.size = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  machine.body = thread;
  machine.closure = closure;
  machine.identity = own_identity();
  machine.shared = std::vector<char>(config.dynamicSmemBytes);
  while (std::ssize(machine.threads) < machine.size) {
    machine.threads.emplace_back().fiber = {
        std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes), run_threads_forever};
  }
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block();
    }
  }
  return cudaSuccess;
}

void* dynamic_shared() { return machine.shared.data(); }

int lane() { return machine.current % kWarp; }

uint64_t exchange(unsigned mask, uint64_t value, int source) {
  if ((mask >> lane() & 1) == 0 || (mask >> source & 1) == 0)
    die("a shuffle involves a lane outside its mask");
  Thread& thread = self();
  thread.mask = mask;
  thread.source = source;
  thread.offered = value;
  pause(State::at_warp_meeting);
  return thread.taken;
}

unsigned vote(unsigned mask, bool aye) {
  exchange(mask, aye ? 1 : 0, lane());
  return self().ayes;
}

}  // namespace ropekit::emulator

using namespace ropekit::emulator;

void __trap() { die("a kernel trapped"); }  // NOLINT(bugprone-reserved-identifier)

void __syncthreads() {  // NOLINT(bugprone-reserved-identifier)
  char* point = &machine.barrier[self().barriers++ % 2];
  release(point);
  pause(State::at_barrier);
  acquire(point);
}

void __syncwarp(unsigned mask) {  // NOLINT(bugprone-reserved-identifier)
  char* point = &machine.warp_barrier[machine.current / kWarp][self().warp_barriers++ % 2];
  release(point);
  exchange(mask, 0, lane());
  acquire(point);
}
