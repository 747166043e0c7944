// The formats of the caches that engines ship. docs/engines.md says who reads each.
#include <string>
#include <string_view>

#include "host/api/check/pages.hpp"
#include "host/api/entry.hpp"

namespace ropekit::detail {
namespace {

// Zero means "unset" in a format, so each names only the fields that it needs.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// DeepSeek's FP8, whose scales are powers of two. Its floor is on a group's largest value, except in V3.2's
// latent, where it is on the scale.
constexpr ropekit_head_format deepseek_fp8(int channels, int group, ropekit_dtype scales, int tail = 0,
                                           float smallest_scale = 1e-4F / 448) {
  return {channels, ROPEKIT_F8_E4M3, group, scales, smallest_scale, 1, tail, 0};
}

constexpr ropekit_page_format nvfp4(bool swizzled, bool heads_last) {
  return {.struct_size = sizeof(ropekit_page_format),
          .k = {0, ROPEKIT_F4_E2M1, 16, ROPEKIT_F8_E4M3, 0, 0, 0, 0},
          .v = {0, ROPEKIT_F4_E2M1, 16, ROPEKIT_F8_E4M3, 0, 0, 0, swizzled},
          .planes = {{ROPEKIT_K_VALUES}, {ROPEKIT_K_SCALES}, {ROPEKIT_V_VALUES}, {ROPEKIT_V_SCALES}},
          .heads_last = heads_last};
}

struct Preset {
  std::string_view name;
  ropekit_page_format format;
};

constexpr Preset kPresets[] = {
    {"ds_mla",
     {.struct_size = sizeof(ropekit_page_format),
      .k = {.channels = 64},
      .v = deepseek_fp8(512, 128, ROPEKIT_F32, 0, 1e-4F),
      .planes = {{ROPEKIT_V_VALUES, ROPEKIT_V_SCALES, ROPEKIT_K_VALUES}}}},
    {"ds_v4",
     {.struct_size = sizeof(ropekit_page_format),
      .k = deepseek_fp8(512, 64, ROPEKIT_F8_E8M0, 64),
      .planes = {{ROPEKIT_K_VALUES}, {ROPEKIT_K_SCALES}},
      .row_multiple = 8}},
    {"ds_v41",
     {.struct_size = sizeof(ropekit_page_format),
      .k = deepseek_fp8(512, 32, ROPEKIT_F8_E8M0),
      .planes = {{ROPEKIT_K_VALUES, ROPEKIT_K_SCALES}}}},
    {"indexer_fp8",
     {.struct_size = sizeof(ropekit_page_format),
      .k = deepseek_fp8(128, 128, ROPEKIT_F32),
      .planes = {{ROPEKIT_K_VALUES}, {ROPEKIT_K_SCALES}}}},
    {"nvfp4", nvfp4(true, false)},
    {"nvfp4_linear", nvfp4(false, false)},
    {"nvfp4_linear_nhd", nvfp4(false, true)},
};

#pragma GCC diagnostic pop

const ropekit_page_format& preset_named(std::string_view name) {
  for (const Preset& preset : kPresets) {
    if (preset.name == name) return preset.format;
  }
  std::string names;
  for (const Preset& preset : kPresets) names.append(names.empty() ? "" : ", ").append(preset.name);
  refuse("format is '", name, "', but must be one of ", names);
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_find_page_format(const char* name, const ropekit_page_format** format,
                                        ropekit_error* error) {
  using namespace ropekit::detail;
  return guarded(error, [&] { required(format, "format") = &preset_named(&required(name, "name")); });
}

ropekit_status ropekit_page_bytes(const ropekit_pages* pages, int64_t* bytes, ropekit_error* error) {
  using namespace ropekit::detail;
  return guarded(error,
                 [&] { required(bytes, "bytes") = PageLayout(pages, 0, ropekit::DType::bf16).bytes(); });
}
