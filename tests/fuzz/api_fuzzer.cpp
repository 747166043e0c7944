// Spoils fields of valid calls. Whatever the checks accept must then stay inside its tensors, which ASan
// watches, and whatever they refuse must write nothing and give a reason.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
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
    const int pairs = small(1, 20), offset = small(0, 2), dim = 2 * pairs + offset + small(0, 2);
    RopeOptions options{dim, flag() ? Pairing::interleaved : Pairing::split_half, 1e4, 2 * pairs, offset};
    for (int i = 0, axes = small(1, 4); i < pairs; ++i) options.pair_axis.push_back(i % axes);
    const Rope rope(options);
    const auto dtype = static_cast<DType>(small(ROPEKIT_F32, ROPEKIT_BF16));
    const int batch = small(0, 2), seq = small(0, 4), heads = small(0, 3);
    const auto activation_of = [&](DType type) {
      if (batch == 0) return tensor(type, {seq, heads, dim});
      return tensor(type, {batch, seq, heads, dim});
    };
    const auto activation = [&] { return activation_of(dtype); };
    const auto rows = [&](DType type) { return tensor(type, {2, 3, heads, dim}); };
    const auto list = [&](int count) { return tensor(flag() ? DType::i32 : DType::i64, {count}); };
    const auto table = [&] { return tensor(dtype, {6, 2 * pairs}); };
    const auto when = [](bool given, const auto& make) { return given ? make() : Tensor(); };
    const auto maybe = [&](const auto& make) { return when(flag(), make); };
    const auto ids = [&] {
      const DType type = input_.PickValueInArray({DType::i64, DType::i32, DType::f32, DType::f64});
      return flag() ? tensor(type, {seq}) : tensor(type, {rope.axes(), seq});
    };
    const auto positions = [&] {
      return ropekit_positions{number(0), maybe(ids), maybe([&] { return list(2); }),
                               maybe([&] { return list(3); })};
    };
    const auto scale = [&] { return scales({heads}); };
    const auto token_scales = [&] { return scales({2, 3, heads}); };
    const auto output = [&](ropekit_tensor& out, ropekit_tensor& out_scale) {
      const bool fp8 = flag();
      out = fp8 ? activation_of(flag() ? DType::f8_e4m3 : DType::f8_e5m2) : maybe(activation);
      out_scale = when(usually(fp8), scale);
    };
    const auto per_channel = [&](const ropekit_norm_options& kind, DType type) {
      return tensor(type, {kind.across_heads != 0 ? heads * dim : dim});
    };
    ropekit_norm_options q_kind{sizeof q_kind, 0, 0, {}}, k_kind = q_kind;
    const auto norm = [&](ropekit_norm_options& kind) {
      if (!flag()) return ropekit_rms_norm{};
      const auto values = [&] { return per_channel(kind, flag() ? DType::f32 : dtype); };
      kind.across_heads = flag();
      kind.layer_norm = usually(kind.across_heads == 0 && flag());
      kind.bias = when(usually(kind.layer_norm != 0 && flag()), values);
      const int gain = small(0, 4);
      return ropekit_rms_norm{when(usually(gain != ROPEKIT_GAIN_NONE), values), 1e-6, gain, flag()};
    };
    // The fields that rotate and rotate_and_cache share.
    const auto inputs = [&]<class Args>(Args args) {
      args.struct_size = sizeof args;
      args.q = maybe(activation);
      args.k = activation();
      args.positions = positions();
      args.table = maybe(table);
      const bool apart = flag();
      for (ropekit_tensor* half : {&args.cos, &args.sin})
        *half = when(usually(apart), [&] {
          return flag() ? tensor(dtype, {6, heads, pairs}) : tensor(dtype, {6, pairs});
        });
      args.q_norm = norm(q_kind);
      args.k_norm = norm(k_kind);
      args.q_norm_options = usually(true) ? &q_kind : nullptr;
      args.k_norm_options = usually(true) ? &k_kind : nullptr;
      output(args.q_out, args.q_out_scale);
      return args;
    };
    const auto rotation = [&] {
      ropekit_rotate_args args = inputs(ropekit_rotate_args{});
      output(args.k_out, args.k_out_scale);
      args.inverse = small(0, 3) / 3;
      return args;
    };
    const DType stored = input_.PickValueInArray({dtype, DType::f8_e5m2, DType::f8_e4m3, DType::i8});
    const bool per_token = stored == DType::i8 || (stored == DType::f8_e4m3 && flag());

    ropekit_page_format format{};
    ropekit_pages pages{};
    const bool is_paged = flag();
    if (is_paged) {
      format = page_format(
          input_.PickValueInArray({"ds_mla", "ds_v4", "indexer_fp8", "nvfp4", "nvfp4_linear_nhd"}));
      for (ropekit_head_format* head : {&format.k, &format.v}) {
        head->channels = static_cast<int32_t>(number(0));
        head->group = static_cast<int32_t>(number(head->group != 0 ? 2 : 0));
        head->tail = static_cast<int32_t>(number(head->tail != 0 ? 2 : 0));
        head->values = static_cast<int32_t>(number(head->values));
        head->scales = static_cast<int32_t>(number(head->scales));
      }
      format.planes[small(0, 3)][small(1, 3)] += static_cast<int32_t>(number(0));
      pages = {sizeof pages, &format, static_cast<int32_t>(number(4)), heads, static_cast<int32_t>(number(0)),
               ROPEKIT_BF16};
    }
    const auto keys = [&] { return is_paged ? tensor(DType::u8, {2, 40 * heads * dim}) : rows(stored); };
    const auto scales_of_keys = [&] { return when(usually(per_token && !is_paged), token_scales); };

    switch (small(0, 7)) {
      case 0: return call(ropekit_rotate, rope, rotation());
      case 1: {
        ropekit_rotate_and_cache_args args = inputs(ropekit_rotate_and_cache_args{});
        const bool fixed = is_paged ? format.k.scales == ROPEKIT_F8_E4M3 : stored != dtype && !per_token;
        args.v = maybe(activation);
        args.cache = {keys(), when(usually(!is_paged), keys), when(usually(fixed), scale),
                      when(usually(fixed), scale)};
        args.slots = list(seq);
        const ropekit_cache_options extras{sizeof extras, scales_of_keys(), scales_of_keys(),
                                           is_paged ? &pages : nullptr};
        args.cache_options = usually(true) ? &extras : nullptr;
        ropekit_norm_options v_kind{sizeof v_kind, 0, 0, {}};
        args.v_norm = norm(v_kind);
        args.v_norm_options = &v_kind;
        args.k_to_cache_only = flag();
        args.q_factor = maybe([&] { return scales({std::max(batch, 1) * seq}); });
        args.q_token_scales = maybe([&] { return scales({seq, heads}); });
        return call(ropekit_rotate_and_cache, rope, args);
      }
      case 2:
        return call(ropekit_shift, rope,
                    ropekit_shift_args{0, keys(), number(1), maybe(ids), maybe([&] { return list(seq); }),
                                       scales_of_keys(), is_paged ? &pages : nullptr});
      case 7:
        return call(ropekit_convert, rope,
                    ropekit_convert_args{0, rope.get(), keys(), number(1), maybe(ids),
                                         maybe([&] { return list(seq); }), scales_of_keys(),
                                         is_paged ? &pages : nullptr});
      case 5: {
        const ropekit_rotate_args forward = rotation();
        const auto of_q = [&] { return when(usually(forward.q.dtype != 0), activation); };
        const auto sums = [&](const ropekit_norm_options& kind) {
          return maybe([&] { return per_channel(kind, DType::f32); });
        };
        return backward(rope,
                        {0, usually(true) ? &forward : nullptr, of_q(), activation(), of_q(), activation(),
                         sums(q_kind), sums(k_kind), sums(q_kind), sums(k_kind), nullptr, 0});
      }
      case 6: {
        const int buckets = small(1, 4), q_heads = heads * small(1, 2);
        return call(ropekit_attention_mass, rope,
                    ropekit_attention_mass_args{
                        0, tensor(dtype, {seq, q_heads, dim}), tensor(dtype, {seq, heads, dim}),
                        list(buckets), maybe([&] { return list(2); }), number(1), number(0),
                        static_cast<double>(number(0)), tensor(DType::f32, {q_heads, buckets}),
                        maybe([&] { return tensor(DType::f32, {q_heads}); }), nullptr, 0});
      }
      case 3: return call(ropekit_write_table, rope, ropekit_write_table_args{0, table(), number(0)});
      default:
        return call(ropekit_permute, rope,
                    ropekit_permute_args{0, activation(), small(0, 3), small(-5, 4), maybe(activation)});
    }
  }

 private:
  int small(int low, int high) { return input_.ConsumeIntegralInRange(low, high); }
  bool flag() { return input_.ConsumeBool(); }
  bool usually(bool usual) { return small(0, 31) == 31 ? !usual : usual; }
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

  // Small integers are no use as scales, so these usually hold real ones.
  Tensor scales(std::initializer_list<int64_t> shape) {
    if (!usually(true)) return tensor(DType::f32, shape);
    size_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    auto* values = reinterpret_cast<float*>(buffers_.emplace_back(count * sizeof(float)).data());
    std::fill_n(values, count, 0.5F);
    return {values, DType::f32, shape};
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

  Backend some_backend() {
    return flag() ? Backend(Reference{}) : Backend(Host{.simd = static_cast<Simd>(small(0, 5))});
  }

  // The scratch is exactly as large as the call is told, so that ASan sees any use beyond it.
  void backward(const Rope& rope, ropekit_rotate_backward_args args) {
    const Backend backend = some_backend();
    args.struct_size = sizeof args;
    size_t needed = 0;
    ropekit_rotate_backward_size(rope.get(), &args, backend.get(), &needed, nullptr);
    args.scratch_bytes = usually(true) ? needed : small(0, 300);
    args.scratch = usually(true) ? buffers_.emplace_back(args.scratch_bytes).data() : nullptr;
    call_on(backend, ropekit_rotate_backward, rope, args);
  }

  template <class Function, class Args>
  void call(Function function, const Rope& rope, Args args) {
    args.struct_size = sizeof args;
    call_on(some_backend(), function, rope, args);
  }

  template <class Function, class Args>
  void call_on(const Backend& backend, Function function, const Rope& rope, const Args& args) {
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
