#include "tests/support/stored_heads.hpp"

#include <algorithm>
#include <cmath>

#include "host/reference/number.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;

double get(const Array& memory, const Entry& entry) {
  return static_cast<double>(
      detail::reference::load(&memory.bytes().at(entry.byte), entry.dtype, entry.index));
}

void flag(const Entry& entry, std::vector<bool>& is_written) {
  const int size = size_of(entry.dtype);
  const int64_t first = entry.byte + (entry.dtype == DType::f4_e2m1 ? entry.index / 2 : entry.index * size);
  std::fill_n(is_written.begin() + first, size, true);
}

double largest_value(DType dtype) {
  switch (dtype) {
    case DType::f8_e4m3: return 448;
    case DType::f8_e5m2: return 57344;
    case DType::i8: return 127;
    case DType::f4_e2m1: return 6;
    default: return INFINITY;
  }
}

}  // namespace

std::vector<double> StoredHeads::read(int64_t row, int head) const {
  std::vector<double> values(dim);
  for (int i = 0; i < dim; ++i) {
    const bool is_scaled = scale && i < dim - tail;
    values[i] =
        get(*memory, value(row, head, i)) * (is_scaled ? get(*memory, scale(row, head, i / group)) : 1);
  }
  return values;
}

AssertionResult StoredHeads::holds(int64_t row, int head, const std::vector<double>& exact,
                                   const std::vector<double>& errors, int first, int end,
                                   std::vector<bool>& is_written) const {
  double divisor = given;
  for (int i = first; i < end; ++i) {
    const Entry code = value(row, head, i);
    const double limit = largest_value(code.dtype);
    if (i >= dim - tail) {
      divisor = 1;
    } else if (scale && i % group == 0) {
      double top = 0, error = 0;
      for (int j = i; j < i + group; ++j)
        top = std::max(top, std::abs(exact[j])), error = std::max(error, errors[j]);
      const Entry entry = scale(row, head, i / group);
      const auto rule = [&](double largest) {
        const double plain = std::max(largest / limit / given, smallest_scale);
        return rounded(entry.dtype, power_of_two ? std::exp2(std::ceil(std::log2(plain))) : plain);
      };
      const double stored = get(*memory, entry), slack = error + 0x1p-23 * top;
      if (!(stored >= rule(std::max(top - slack, 0.0)) && stored <= rule(top + slack)))
        return AssertionFailure() << "the scale of channel " << i << " is " << stored << ", not "
                                  << rule(top);
      flag(entry, is_written);
      divisor = stored * given;
    }
    const double expected = divisor == 0 ? 0 : std::clamp(exact[i] / divisor, -limit, limit);
    const double division = divisor == 1 ? 0 : 0x1p-23 * std::abs(expected);
    const double bound = divisor == 0 ? 0 : errors[i] / divisor + division + half_ulp(code.dtype, expected);
    if (!(std::abs(get(*memory, code) - expected) <= bound)) {
      return AssertionFailure() << "channel " << i << " is " << get(*memory, code) << ", not " << expected
                                << " +- " << bound;
    }
    flag(code, is_written);
  }
  return ::testing::AssertionSuccess();
}

const PageFormat& format_named(const std::string& name) {
  const auto in_one_row = [](const ropekit_head_format& head) {
    return PageFormat{sizeof(PageFormat),
                      head,
                      head,
                      {{ROPEKIT_K_VALUES, ROPEKIT_K_SCALES, ROPEKIT_V_VALUES, ROPEKIT_V_SCALES}},
                      16,
                      0};
  };
  static const PageFormat mxfp4 = in_one_row({0, ROPEKIT_F4_E2M1, 32, ROPEKIT_F8_E8M0, 1e-30F, 1, 0, 0});
  static const PageFormat int8 = in_one_row({0, ROPEKIT_I8, 16, ROPEKIT_F32, 1e-6F, 0, 32, 0});
  return name == "mxfp4" ? mxfp4 : name == "int8_with_tail" ? int8 : page_format(name.c_str());
}

std::pair<StoredHeads, StoredHeads> preset_heads(const std::string& name, Array& memory, int64_t page,
                                                 const Pages& pages, int head_dim) {
  const int64_t rows = pages.block_size, heads = pages.heads;
  const bool heads_last = name == "nvfp4_linear_nhd";
  // Entries from `offset` on, in rows of `width` bytes.
  const auto in_rows = [=](int64_t offset, int64_t width, DType dtype) {
    return [=](int64_t slot, int head, int index) {
      const int64_t row = heads_last ? slot % rows * heads + head : head * rows + slot % rows;
      return Entry{slot / rows * page + offset + row * width, dtype, index};
    };
  };
  const auto deepseek = [&](int dim, StoredHeads::Locate value, StoredHeads::Locate scale, int group) {
    return StoredHeads{&memory, dim, std::move(value), std::move(scale), group, 0, 1e-4F / 448, true};
  };
  if (name == "ds_mla") {
    StoredHeads v = deepseek(512, in_rows(0, 656, DType::f8_e4m3), in_rows(512, 656, DType::f32), 128);
    v.smallest_scale = 1e-4F;
    return {{&memory, 64, in_rows(528, 656, pages.dtype)}, v};
  }
  if (name == "ds_v4") {
    const auto value = [=](int64_t slot, int head, int i) {
      return i < 448 ? in_rows(0, 576, DType::f8_e4m3)(slot, head, i)
                     : in_rows(448, 576, DType::bf16)(slot, head, i - 448);
    };
    StoredHeads k = deepseek(512, value, in_rows(576 * rows * heads, 8, DType::f8_e8m0), 64);
    k.tail = 64;
    return {k, {}};
  }
  if (name == "ds_v41")
    return {deepseek(512, in_rows(0, 528, DType::f8_e4m3), in_rows(512, 528, DType::f8_e8m0), 32), {}};
  if (name == "indexer_fp8")
    return {deepseek(128, in_rows(0, 128, DType::f8_e4m3), in_rows(128 * rows * heads, 4, DType::f32), 128),
            {}};

  if (!name.starts_with("nvfp4")) {
    const ropekit_head_format format = format_named(name).k;
    const auto codes = static_cast<DType>(format.values), scales = static_cast<DType>(format.scales);
    const int coded = head_dim - format.tail, code_bytes = codes == DType::i8 ? coded : coded / 2;
    const int64_t values = code_bytes + 2 * format.tail,
                  half = values + coded / format.group * size_of(scales);
    const int64_t row = (2 * half + 15) / 16 * 16;
    const auto from = [&](int64_t start) {
      const auto value = [=](int64_t slot, int head, int i) {
        return i < coded ? in_rows(start, row, codes)(slot, head, i)
                         : in_rows(start + code_bytes, row, DType::bf16)(slot, head, i - coded);
      };
      return StoredHeads{&memory,
                         head_dim,
                         value,
                         in_rows(start + values, row, scales),
                         format.group,
                         format.tail,
                         format.smallest_scale,
                         format.power_of_two != 0};
    };
    return {from(0), from(half)};
  }

  const int groups = head_dim / 16;
  const int64_t codes = rows * heads * head_dim / 2, half = codes + rows * heads * groups;
  const auto nvfp4 = [&](int64_t start) {
    return StoredHeads{&memory,
                       head_dim,
                       in_rows(start, head_dim / 2, DType::f4_e2m1),
                       in_rows(start + codes, groups, DType::f8_e4m3),
                       16,
                       0,
                       0};
  };
  StoredHeads v = nvfp4(half);
  if (name == "nvfp4") {
    v.scale = [=, in_order = v.scale](int64_t slot, int head, int group) {
      return in_order(slot / 4 * 4 + group / (groups / 4), head,
                      static_cast<int>(group % (groups / 4) * 4 + slot % 4));
    };
  }
  return {nvfp4(0), v};
}

}  // namespace ropekit::test
