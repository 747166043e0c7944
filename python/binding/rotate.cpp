// The tables of the operations that rotate; call.hpp explains the rows. Each table becomes the torch op of
// the same name, with its arguments in this order. Exported programs depend on that order, so a new row goes
// last in its table, and never into a group of rows that several tables share.
#include "host/refusal.hpp"
#include "python/binding/module.hpp"
#include "python/binding/operation.hpp"

namespace ropekit::python {
namespace {

// The method's `positions` is either an array of ids or the first token's position.
void position_rows(Call& call, ropekit_positions& positions) {
  positions.ids = call.read("positions", {.takes_none = false});
  positions.start = call.scalar<int64_t>("start", {.from = "positions"});
  positions.cu_seqlens = call.read("cu_seqlens");
  positions.offsets = call.read("offsets");
}

// `operand` is "q", "k" or "v". It has no norm if its eps is absent.
void norm_rows(Call& call, const char* operand, ropekit_rms_norm& norm) {
  const Tensor weight = call.read({operand, "_weight"}, {.from = {operand, "_norm.weight"}});
  const auto eps = call.scalar<std::optional<double>>({operand, "_eps"}, {.from = {operand, "_norm.eps"}});
  const bool one_plus_weight =
      call.scalar<bool>({operand, "_one_plus_weight"}, {.from = {operand, "_norm.one_plus_weight"}});
  const bool after_rotation =
      call.scalar<bool>({operand, "_after_rotation"}, {.from = {operand, "_norm.after_rotation"}});
  if (!eps) return;
  const ropekit_gain gain = one_plus_weight ? ROPEKIT_GAIN_ONE_PLUS_WEIGHT : ROPEKIT_GAIN_WEIGHT;
  norm = {weight, *eps, weight.rank == 0 ? ROPEKIT_GAIN_NONE : gain, after_rotation};
}

ropekit_norm_options norm_option_rows(Call& call, const char* operand) {
  auto options = detail::sized<ropekit_norm_options>();
  options.across_heads =
      call.scalar<bool>({operand, "_across_heads"}, {.from = {operand, "_norm.across_heads"}});
  options.layer_norm =
      call.scalar<bool>({operand, "_layer_norm"}, {.from = {operand, "_norm._is_layer_norm"}});
  options.bias = call.read({operand, "_bias"}, {.from = {operand, "_norm.bias"}});
  return options;
}

// The rows of both norms' options, and of a table in two arrays. A call's struct points into this object,
// which must outlive the call.
class ModelRows {
 public:
  template <class Args>
  ModelRows(Call& call, Args& args) : q_(norm_option_rows(call, "q")), k_(norm_option_rows(call, "k")) {
    args.q_norm_options = &q_;
    args.k_norm_options = &k_;
    args.cos = call.read("cos", {.from = "table.0", .label = "the table's cos", .takes_none = false});
    args.sin = call.read("sin", {.from = "table.1", .label = "the table's sin", .takes_none = false});
  }
  ModelRows(const ModelRows&) = delete;
  ModelRows& operator=(const ModelRows&) = delete;

 private:
  ropekit_norm_options q_;
  ropekit_norm_options k_;
};

// The rows that say how to read a cache that is raw pages, which are fields of the argument `cache`. A call's
// struct points into this object, which must outlive the call.
class PageRows {
 public:
  PageRows(Call& call, const char* cache) {
    const auto format =
        call.scalar<std::string>("page_format", {.from = {cache, ".format"}, .label = "format"});
    pages_.block_size =
        call.scalar<int>("block_size", {.from = {cache, ".block_size"}, .label = "block_size"});
    pages_.heads =
        call.scalar<int>("page_heads", {.from = {cache, ".heads"}, .label = "heads", .takes_none = true});
    pages_.head_dim = call.scalar<int>(
        "page_head_dim", {.from = {cache, ".head_dim"}, .label = "head_dim", .takes_none = true});
    pages_.dtype = call.scalar<int>("page_dtype", {.from = {cache, ".dtype_code"}});
    if (!format.empty()) pages_.format = &page_format(format.c_str());
  }

  [[nodiscard]] const ropekit_pages* get() const { return pages_.format != nullptr ? &pages_ : nullptr; }

 private:
  ropekit_pages pages_ = detail::sized<ropekit_pages>();
};

// The rows that say how Q and K are rotated.
void rotation_rows(Call& call, ropekit_rotate_args& args) {
  position_rows(call, args.positions);
  args.table = call.read("table");
  norm_rows(call, "q", args.q_norm);
  norm_rows(call, "k", args.k_norm);
  args.inverse = call.scalar<bool>("inverse");
}

nb::object rotate_in_place(Call& call) {
  auto args = detail::sized<ropekit_rotate_args>();
  args.q = call.written("q");
  args.k = call.written("k");
  call.defaults_begin();
  rotation_rows(call, args);
  call.run_options(FaultWord::in_schema);
  const ModelRows model(call, args);
  return call.run(ropekit_rotate, args);
}

nb::object rotate_copies(Call& call) {
  auto args = detail::sized<ropekit_rotate_args>();
  args.q = call.read("q");
  args.k = call.read("k");
  position_rows(call, args.positions);
  args.q_out = call.result("q_out", {.like = "q"});
  args.k_out = call.result("k_out", {.like = "k"});
  args.table = call.read("table");
  args.inverse = call.scalar<bool>("inverse");
  call.run_options(FaultWord::not_in_schema);
  call.scalar<bool>("report_faults");  // Python reads this one. The op then returns a fault word of its own.
  call.defaults_begin();
  norm_rows(call, "q", args.q_norm);
  norm_rows(call, "k", args.k_norm);
  const ModelRows model(call, args);
  return call.run(ropekit_rotate, args);
}

nb::object rotate_into(Call& call) {
  auto args = detail::sized<ropekit_rotate_args>();
  args.q = call.read("q");
  args.k = call.read("k");
  args.q_out = call.written("q_out", {.from = "out.0", .like = "q"});
  args.k_out = call.written("k_out", {.from = "out.1", .like = "k"});
  call.defaults_begin();
  rotation_rows(call, args);
  const ModelRows model(call, args);
  args.q_out_scale = call.read("q_out_scale", {.from = "out_scale.0"});
  args.k_out_scale = call.read("k_out_scale", {.from = "out_scale.1"});
  call.run_options(FaultWord::in_schema);
  // The C API would rotate such an input in place, but this op declares that it only reads its inputs.
  if (args.q.dtype != 0 && args.q_out.dtype == 0) detail::refuse("q is given without q_out");
  if (args.k.dtype != 0 && args.k_out.dtype == 0) detail::refuse("k is given without k_out");
  return call.run(ropekit_rotate, args);
}

// `outputs` are those of `function`, which is the backward pass or the query of its scratch.
template <class Function, class... Outputs>
nb::object run_backward(Call& call, Function function, Outputs*... outputs) {
  auto forward = detail::sized<ropekit_rotate_args>();
  auto args = detail::sized<ropekit_rotate_backward_args>();
  args.forward = &forward;
  forward.q = call.read("q");
  forward.k = call.read("k");
  args.q_out_grad = call.read("q_out_grad");
  args.k_out_grad = call.read("k_out_grad");
  call.defaults_begin();
  rotation_rows(call, forward);
  const ModelRows model(call, forward);
  call.scalar<bool>("parameter_grads");  // Python reads this one, and then provides the last four results.
  args.q_grad = call.result("q_grad", {.like = "q"});
  args.k_grad = call.result("k_grad", {.like = "k"});
  args.q_weight_grad = call.result("q_weight_grad", {.like = "q_weight"});
  args.k_weight_grad = call.result("k_weight_grad", {.like = "k_weight"});
  args.q_bias_grad = call.result("q_bias_grad", {.like = "q_bias"});
  args.k_bias_grad = call.result("k_bias_grad", {.like = "k_bias"});
  lend_scratch(call.hidden("scratch"), args);
  call.run_options(FaultWord::not_in_schema);
  return call.run(function, args, outputs...);
}

nb::object rotate_backward(Call& call) { return run_backward(call, ropekit_rotate_backward); }

// Returns the length of the int64 array that the backward pass needs as scratch.
nb::object measure_backward(Call& call) {
  size_t scratch_bytes = 0;
  run_backward(call, ropekit_rotate_backward_size, &scratch_bytes);
  return nb::int_(scratch_length(scratch_bytes));
}

nb::object rotate_and_cache_in_place(Call& call) {
  auto args = detail::sized<ropekit_rotate_and_cache_args>();
  args.q = call.written("q");
  args.k = call.written("k");
  args.v = call.read("v");
  call.defaults_begin();
  position_rows(call, args.positions);
  args.cache.k = call.written("k_cache", {.from = "cache.k_cache", .label = "cache.k"});
  args.cache.v = call.written("v_cache", {.from = "cache.v_cache", .label = "cache.v"});
  args.cache.k_scale = call.read("k_scale", {.from = "cache.k_scale"});
  args.cache.v_scale = call.read("v_scale", {.from = "cache.v_scale"});
  args.slots = call.read("slots");
  args.table = call.read("table");
  norm_rows(call, "q", args.q_norm);
  norm_rows(call, "k", args.k_norm);
  call.run_options(FaultWord::in_schema);
  const ModelRows model(call, args);
  // The op declares that it writes `q`, so a Q that is only read comes as `q_in`.
  const Tensor q_in = call.read("q_in", {.label = "q"});
  args.q_out = call.written("q_out");
  args.q_out_scale = call.read("q_out_scale", {.from = "q_scale"});
  if (q_in.dtype != 0) {
    if (args.q.dtype != 0 || args.q_out.dtype == 0)
      detail::refuse("q_in needs q_out, and takes the place of q");
    args.q = q_in;
  }
  auto cache_options = detail::sized<ropekit_cache_options>();
  cache_options.k_token_scales = call.written("k_token_scales", {.from = "cache.k_token_scales"});
  cache_options.v_token_scales = call.written("v_token_scales", {.from = "cache.v_token_scales"});
  args.cache_options = &cache_options;
  // The same holds for a K that goes only to the cache.
  if (const Tensor k_in = call.read("k_in", {.label = "k"}); k_in.dtype != 0) {
    if (args.k.dtype != 0) detail::refuse("k_in takes the place of k");
    args.k = k_in;
    args.k_to_cache_only = 1;
  }
  norm_rows(call, "v", args.v_norm);
  const ropekit_norm_options v_norm_options = norm_option_rows(call, "v");
  args.v_norm_options = &v_norm_options;
  args.q_factor = call.read("q_factor");
  args.q_token_scales = call.written("q_token_scales");
  const PageRows pages(call, "cache");
  cache_options.pages = pages.get();
  return call.run(ropekit_rotate_and_cache, args);
}

nb::object shift_in_place(Call& call) {
  auto args = detail::sized<ropekit_shift_args>();
  args.k = call.written("k", {.optional_in_op = false});
  call.defaults_begin();
  args.deltas = call.read("deltas", {.takes_none = false});
  args.delta = call.scalar<int64_t>("delta", {.from = "deltas"});
  args.slots = call.read("slots");
  call.run_options(FaultWord::in_schema);
  args.token_scales = call.written("token_scales", {.label = "cache.k_token_scales"});
  const PageRows pages(call, "pages");
  args.pages = pages.get();
  return call.run(ropekit_shift, args);
}

nb::object convert_in_place(Call& call) {
  auto args = detail::sized<ropekit_convert_args>();
  args.k = call.written("k", {.optional_in_op = false});
  const std::optional<Rope> to = call.other_rope("new");
  args.to = to ? to->get() : nullptr;
  call.defaults_begin();
  args.positions = call.read("positions", {.takes_none = false});
  args.start = call.scalar<int64_t>("start", {.from = "positions"});
  args.slots = call.read("slots");
  call.run_options(FaultWord::in_schema);
  args.token_scales = call.written("token_scales", {.label = "cache.k_token_scales"});
  const PageRows pages(call, "pages");
  args.pages = pages.get();
  return call.run(ropekit_convert, args);
}

nb::object write_table_in_place(Call& call) {
  auto args = detail::sized<ropekit_write_table_args>();
  args.table = call.written("table", {.optional_in_op = false});
  call.defaults_begin();
  args.start = call.scalar<int64_t>("start");
  call.run_options(FaultWord::in_schema);
  return call.run(ropekit_write_table, args);
}

nb::object permute_copy(Call& call) {
  auto args = detail::sized<ropekit_permute_args>();
  args.input = call.read("x", {.optional_in_op = false, .elements = Elements::opaque});
  args.to = call.scalar<bool>("to_interleaved") ? ROPEKIT_INTERLEAVED : ROPEKIT_SPLIT_HALF;
  args.axis = call.scalar<int>("axis");
  args.output = call.result("output", {.like = "x", .elements = Elements::opaque});
  call.run_options(FaultWord::not_in_schema);
  return call.run(ropekit_permute, args);
}

}  // namespace

void bind_rotate(nb::module_& module) {
  add_operation(module, "rotate_", rotate_in_place);
  add_operation(module, "rotate", rotate_copies);
  add_operation(module, "rotate_into_", rotate_into);
  add_operation(module, "rotate_backward", rotate_backward);
  add_operation(module, "rotate_backward_size", measure_backward);
  add_operation(module, "rotate_and_cache_", rotate_and_cache_in_place);
  add_operation(module, "shift_", shift_in_place);
  add_operation(module, "convert_", convert_in_place);
  module.def("page_bytes", [](const std::string& format, int block_size, int heads, int head_dim) {
    return page_bytes({&page_format(format.c_str()), block_size, heads, head_dim});
  });
  add_operation(module, "write_table_", write_table_in_place);
  add_operation(module, "permute", permute_copy);
}

}  // namespace ropekit::python
