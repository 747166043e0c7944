// The functions that make a Rope, and the properties that describe one.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <utility>

#include "python/binding/module.hpp"
#include "ropekit/ropekit.hpp"

namespace ropekit::python {
namespace {

namespace nb = nanobind;

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Rope create(int head_dim, Pairing pairing, double theta, int rotary_dim, int rotary_offset,
            std::vector<double> inv_freq, double attention_factor, std::vector<int32_t> pair_axis,
            int64_t seq_len, const std::optional<std::string>& scaling_json) {
  const RopeOptions options{.head_dim = head_dim,
                            .pairing = pairing,
                            .theta = theta,
                            .rotary_dim = rotary_dim,
                            .rotary_offset = rotary_offset,
                            .inv_freq = std::move(inv_freq),
                            .attention_factor = attention_factor,
                            .pair_axis = std::move(pair_axis),
                            .seq_len = seq_len};
  return scaling_json ? Rope::from_parameters(options, *scaling_json) : Rope(options);
}

// Gives the fields that are set, under the names that they have in a config's rope_parameters.
nb::dict scaling_of(const Rope& rope) {
  const ropekit_scaling scaling = rope.scaling();
  nb::dict fields;
  const auto add = [&](const char* key, auto value) {
    if (value != decltype(value){}) fields[key] = std::move(value);
  };
  fields["rope_type"] = ropekit_scheme_name(scaling.scheme);
  add("factor", scaling.factor);
  add("original_max_position_embeddings", scaling.original_max_position_embeddings);
  add("alpha", scaling.alpha);
  add("beta_fast", scaling.beta_fast);
  add("beta_slow", scaling.beta_slow);
  add("mscale", scaling.mscale);
  add("mscale_all_dim", scaling.mscale_all_dim);
  if (scaling.no_truncate != 0) fields["truncate"] = false;
  add("low_freq_factor", scaling.low_freq_factor);
  add("high_freq_factor", scaling.high_freq_factor);
  add("short_factor", std::vector(scaling.short_factor, scaling.short_factor + scaling.short_factor_count));
  add("long_factor", std::vector(scaling.long_factor, scaling.long_factor + scaling.long_factor_count));
  add("partial_rotary_factor", scaling.partial_rotary_factor);
  return fields;
}

// `config` is a path as bytes, or JSON as a str. A file that cannot be read is the OSError of its errno.
template <class FromPath, class FromJson>
auto load_config(nb::handle config, const ConfigOptions& options, FromPath from_path, FromJson from_json) {
  if (nb::isinstance<nb::str>(config)) return from_json(nb::cast<std::string>(config), options);
  const std::string path = string_of(nb::cast<nb::bytes>(config));
  try {
    const nb::gil_scoped_release unlocked;
    return from_path(path, options);
  } catch (const Error& refusal) {
    if (refusal.status() != Status::unavailable) throw;
    const int cause = errno;
    const nb::object message = nb::bytes(refusal.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(cause, message).ptr());
    throw nb::python_error();
  }
}

}  // namespace

void bind_rope(nb::module_& module) {
  nb::enum_<Pairing>(module, "Pairing", nb::is_arithmetic())
      .value("unset", Pairing::unset)
      .value("interleaved", Pairing::interleaved)
      .value("split_half", Pairing::split_half);
  nb::enum_<MropeLayout>(module, "MropeLayout")
      .value("blocks", MropeLayout::blocks)
      .value("interleaved", MropeLayout::interleaved);

  nb::class_<Rope>(module, "Rope")
      .def_prop_ro("head_dim", &Rope::head_dim)
      .def_prop_ro("rotary_dim", &Rope::rotary_dim)
      .def_prop_ro("rotary_offset", &Rope::rotary_offset)
      .def_prop_ro("axes", &Rope::axes)
      .def_prop_ro("pairing", &Rope::pairing)
      .def_prop_ro("scheme", [](const Rope& rope) { return name(rope.scheme()); })
      .def_prop_ro("theta", &Rope::theta)
      .def_prop_ro("scaling", scaling_of)
      .def_prop_ro("attention_factor", &Rope::attention_factor)
      .def_prop_ro("slowest_quarter_period", &Rope::slowest_quarter_period)
      .def_prop_ro("inv_freq", &Rope::inv_freq)
      .def_prop_ro("wavelengths", &Rope::wavelengths)
      .def_prop_ro("pair_axis", &Rope::pair_axis)
      .def_prop_ro(
          "valid_lengths",
          [](const Rope& rope) { return std::pair(rope.valid_lengths().lo, rope.valid_lengths().hi); })
      .def("rotary_only", &Rope::rotary_only)
      .def("serialize", [](const Rope& rope) {
        const std::string bytes = rope.serialize();
        return nb::bytes(bytes.data(), bytes.size());
      });

  module.def("create", create, nb::arg("head_dim"), nb::arg("pairing"), nb::arg("theta"),
             nb::arg("rotary_dim"), nb::arg("rotary_offset"), nb::arg("inv_freq"),
             nb::arg("attention_factor"), nb::arg("pair_axis"), nb::arg("seq_len"),
             nb::arg("scaling_json").none());
  module.def("axial", [](std::vector<int32_t> dims, Pairing pairing, double theta, int head_dim) {
    return Rope::axial({std::move(dims), pairing, theta, head_dim});
  });
  module.def("deserialize", [](const nb::bytes& bytes) { return Rope::deserialize(string_of(bytes)); });
  module.def("from_config", [](nb::handle config, std::string layer_type, int64_t seq_len, Pairing pairing,
                               std::string tower, double theta, std::string scaling, std::string ignore) {
    const ConfigOptions options{std::move(layer_type), seq_len,          pairing, std::move(tower), theta,
                                std::move(scaling),    std::move(ignore)};
    return load_config(config, options, Rope::from_config, Rope::from_config_json);
  });
  module.def("layer_types", [](nb::handle config, Pairing pairing, std::string tower, std::string ignore) {
    return load_config(config, {.pairing = pairing, .tower = std::move(tower), .ignore = std::move(ignore)},
                       config_layer_types, config_json_layer_types);
  });
  module.def("mrope_pair_axis", mrope_pair_axis);
}

}  // namespace ropekit::python
