#include "python/binding/stream_order.hpp"

#ifdef ROPEKIT_WITH_CUDA
#include <algorithm>
#include <type_traits>

#include "host/refusal.hpp"
#include "kernels/launch.hpp"
#endif

namespace ropekit::python {

#ifdef ROPEKIT_WITH_CUDA
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess)
    detail::fail(Status::cuda_error, "CUDA could not order two streams: ", cudaGetErrorString(status));
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds a stream as its address.
cudaStream_t handle_of(Stream stream) { return reinterpret_cast<cudaStream_t>(stream); }

}  // namespace

void order_libraries_after_call(std::span<const Array> arrays) {
  const auto is_elsewhere = [](const Array& array) { return array.library_stream() != array.stream(); };
  if (std::ranges::none_of(arrays, is_elsewhere)) return;
  cudaStream_t call = handle_of(arrays.front().stream());
  const detail::gpu::Launcher on_device({call, arrays.front().device().value_or(0), nullptr, false});
  // A captured call runs nothing now, and a stream that waited for it would join the capture.
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(call, &capture));
  if (capture != cudaStreamCaptureStatusNone) return;
  cudaEvent_t done{};
  check(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  const std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)> owner(
      done, cudaEventDestroy);
  check(cudaEventRecord(done, call));
  for (const Array& array : arrays) {
    if (is_elsewhere(array)) check(cudaStreamWaitEvent(handle_of(array.library_stream()), done));
  }
}
#else
// Without CUDA, a call on GPU arrays is refused before it comes here.
void order_libraries_after_call(std::span<const Array> /*arrays*/) {}
#endif

}  // namespace ropekit::python
