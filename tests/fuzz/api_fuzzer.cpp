// Spoils fields of valid calls. Whatever the checks accept must then stay inside its tensors, which ASan
// watches, and whatever they refuse must write nothing and give a reason.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#include "ropekit/ropekit.hpp"

using namespace ropekit;

namespace {

class Call {
 public:
  Call(const uint8_t* data, size_t size) : input_(data, size) {}

  void run() {
    const int pairs = small(1, 9), offset = small(0, 2), dim = 2 * pairs + offset + small(0, 2);
    RopeOptions options{dim, flag() ? Pairing::interleaved : Pairing::split_half, 1e4, 2 * pairs, offset};
    for (int i = 0, axes = small(1, 4); i < pairs; ++i) options.pair_axis.push_back(i % axes);
    const Rope rope(options);
    const auto dtype = static_cast<DType>(small(ROPEKIT_F32, ROPEKIT_BF16));
    const int batch = small(0, 2), seq = small(0, 4), heads = small(0, 3);
    const auto activation = [&] {
      return batch == 0 ? tensor(dtype, {seq, heads, dim}) : tensor(dtype, {batch, seq, heads, dim});
    };
    const auto rows = [&](DType type) { return tensor(type, {2, 3, heads, dim}); };
    const auto list = [&](int count) { return tensor(flag() ? DType::i32 : DType::i64, {count}); };
    const auto table = [&] { return tensor(dtype, {6, 2 * pairs}); };
    const auto maybe = [&](const auto& make) { return flag() ? make() : Tensor(); };
    const auto ids = [&] { return flag() ? list(seq) : tensor(DType::i64, {rope.axes(), seq}); };
    const auto positions = [&] {
      return ropekit_positions{number(0), maybe(ids), maybe([&] { return list(2); }),
                               maybe([&] { return list(3); })};
    };
    const auto norm = [&] {
      return flag() ? ropekit_rms_norm{tensor(dtype, {dim}), 1e-6, small(0, 4), flag()} : ropekit_rms_norm{};
    };

    switch (small(0, 4)) {
      case 0:
        return call(ropekit_rotate, rope,
                    ropekit_rotate_args{0, maybe(activation), activation(), positions(), maybe(activation),
                                        maybe(activation), maybe(table), norm(), norm(), small(0, 3) / 3, 0});
      case 1: {
        const bool fp8 = flag();
        const DType stored = fp8 ? DType::f8_e5m2 : dtype;
        const auto scale = [&] { return fp8 ? tensor(DType::f32, {heads}) : Tensor(); };
        return call(ropekit_rotate_and_cache, rope,
                    ropekit_rotate_and_cache_args{0,
                                                  maybe(activation),
                                                  activation(),
                                                  activation(),
                                                  positions(),
                                                  {rows(stored), rows(stored), scale(), scale()},
                                                  list(seq),
                                                  maybe(table),
                                                  norm(),
                                                  norm()});
      }
      case 2:
        return call(
            ropekit_shift, rope,
            ropekit_shift_args{0, rows(dtype), number(1), maybe(ids), maybe([&] { return list(seq); })});
      case 3: return call(ropekit_write_table, rope, ropekit_write_table_args{0, table(), number(0)});
      default:
        return call(ropekit_permute, rope,
                    ropekit_permute_args{0, activation(), small(0, 3), small(-5, 4), maybe(activation)});
    }
  }

 private:
  int small(int low, int high) { return input_.ConsumeIntegralInRange(low, high); }
  bool flag() { return input_.ConsumeBool(); }
  int64_t number(int64_t usual) {
    const int kind = small(0, 31);
    return kind < 28 ? usual : kind < 31 ? small(-9, 40) : input_.ConsumeIntegral<int64_t>();
  }

  // A caller's one duty is memory behind the view. A view too large to back is made one that must be refused.
  Tensor tensor(DType dtype, std::initializer_list<int64_t> shape) {
    Tensor view(nullptr, dtype, shape);
    if (small(0, 3) == 3) {
      for (int32_t* field : {&view.dtype, &view.rank}) *field = static_cast<int32_t>(number(*field));
      for (int64_t* fields : {view.shape, view.strides}) {
        for (int axis = 0; axis < ROPEKIT_MAX_RANK; ++axis) fields[axis] = number(fields[axis]);
      }
    }
    const int size = size_of(static_cast<DType>(view.dtype));
    double before = 0, after = size, elements = 1;
    for (int axis = 0; axis < std::min<int>(view.rank, ROPEKIT_MAX_RANK); ++axis) {
      const double extent = std::max(static_cast<double>(view.shape[axis]), 1.0);
      const double reach = (extent - 1) * static_cast<double>(view.strides[axis]) * size;
      (reach < 0 ? before : after) += std::abs(reach);
      elements *= extent;
    }
    if (before + after > 0x1p61 || elements > 0x1p59) {
      view.data = &input_;
    } else if (before + after < 1e5 && elements < 1e5) {
      view.data = memory(static_cast<size_t>(before + after), size) + static_cast<size_t>(before);
    }
    return view;
  }

  // Small values, which serve as indices too. Now and then an earlier buffer is shared.
  char* memory(size_t bytes, int size) {
    if (!buffers_.empty() && buffers_.back().size() >= bytes && small(0, 15) == 15)
      return buffers_.back().data();
    std::vector<char>& buffer = buffers_.emplace_back(bytes);
    const int64_t step = number(1), first = number(small(0, 1));
    for (size_t i = 0; i < bytes / size; ++i) {
      const uint64_t value = first + step * i;
      std::memcpy(&buffer[i * size], &value, size);
    }
    return buffer.data();
  }

  template <class Function, class Args>
  void call(Function function, const Rope& rope, Args args) {
    args.struct_size = sizeof args;
    const Backend backend =
        flag() ? Backend(Reference{}) : Backend(Host{.simd = static_cast<Simd>(small(0, 5))});
    const auto before = buffers_;
    ropekit_error error{};
    const ropekit_status status = function(rope.get(), &args, backend.get(), &error);
    if (status != ROPEKIT_OK && (status > ROPEKIT_UNAVAILABLE || error.message[0] == 0 || buffers_ != before))
      std::abort();
  }

  FuzzedDataProvider input_;
  std::deque<std::vector<char>> buffers_;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Call(data, size).run();
  return 0;
}
