#include "host/api/check/pages.hpp"

#include <algorithm>

#include "host/api/check/struct_size.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr int kMaxBlockSize = 1 << 20;
constexpr int kMaxRowMultiple = 4096;

int group_count(const ropekit_head_format& head) {
  return head.group == 0 ? 0 : (head.channels - head.tail) / head.group;
}

bool lists(const ropekit_page_format& format, ropekit_page_field field) {
  return std::ranges::any_of(format.planes,
                             [field](const auto& row) { return std::ranges::count(row, field) != 0; });
}

// `name` is "K" or "V".
void check_scale_rule(const ropekit_head_format& head, const char* name) {
  if (!includes(only(DType::f8_e4m3) | only(DType::i8) | only(DType::f4_e2m1), head.values))
    refuse("the format's ", name, " has groups, so its values must be f8_e4m3, i8 or f4_e2m1");
  if (!includes(only(DType::f32) | only(DType::f8_e4m3) | only(DType::f8_e8m0), head.scales))
    refuse("the format's ", name, " has groups, so its scales must be f32, f8_e4m3 or f8_e8m0");
  const bool is_rounded = head.scales == ROPEKIT_F8_E4M3;
  if (head.scales == ROPEKIT_F8_E8M0 && head.power_of_two == 0)
    refuse("the format's ", name, " has f8_e8m0 scales, which need power_of_two");
  if (is_rounded && head.values == ROPEKIT_I8)
    refuse("the format's ", name, " has f8_e4m3 scales, which may round down, so its values cannot be i8");
  if (!(head.smallest_scale >= (is_rounded ? 0 : 1e-30F) && head.smallest_scale <= 1)) {
    refuse("the format's ", name, " has a smallest_scale of ", head.smallest_scale, ", but it must be from ",
           is_rounded ? "0" : "1e-30", " to 1");
  }
}

void check_groups(const ropekit_head_format& head, const char* name, int block_size) {
  if (head.group < 0 || head.group % 2 != 0 || head.tail < 0)
    refuse("the format's ", name, " must have an even group, and a tail that is not negative");
  if (head.channels <= head.tail || (head.channels - head.tail) % head.group != 0) {
    refuse(name, " has heads of ", head.channels, ", but the format needs whole groups of ", head.group,
           head.tail != 0 ? " before its tail" : "");
  }
  if (head.swizzled == 0) return;
  if (head.scales == ROPEKIT_F32) refuse("the format's ", name, " cannot have swizzled scales of f32");
  if (block_size % 4 != 0)
    refuse("block_size is ", block_size, ", but this format's swizzled scales need a multiple of 4");
  if (group_count(head) % 4 != 0) {
    refuse(name, " has heads of ", head.channels, ", but this format's swizzled scales need a multiple of ",
           4 * head.group);
  }
}

// Fills in what the format leaves unset.
ropekit_head_format checked_head(ropekit_head_format head, const char* name, const ropekit_pages& pages,
                                 int head_dim, DType dtype) {
  if (head.group != 0 && pages.head_dim != 0) head.channels = pages.head_dim;
  if (head.channels == 0) head.channels = head_dim;
  if (head.channels == 0) refuse("head_dim is required, since this format has heads of any size");
  const int most = head.group != 0 ? +ROPEKIT_MAX_GROUPED_DIM : +ROPEKIT_MAX_HEAD_DIM;
  if (head.channels < 0 || head.channels > most)
    refuse(name, " has heads of ", head.channels, ", but in this format they must be from 1 to ", most);
  if (head.group != 0) {
    check_scale_rule(head, name);
    check_groups(head, name, pages.block_size);
    return head;
  }
  if (head.scales != 0 || head.tail != 0 || head.swizzled != 0)
    refuse("the format's ", name, " has no group, so it can have no scales and no tail");
  if (head.values == 0) {
    head.values = pages.dtype != 0 ? pages.dtype : static_cast<ropekit_dtype>(dtype);
    if (head.values != ROPEKIT_F16 && head.values != ROPEKIT_BF16) {
      fail(Status::invalid_dtype, "this format keeps ", name, " in the model's 16-bit dtype, but ",
           head.values == 0 ? "a shift has no input to show which" : "the input has another",
           "; give the pages a dtype, bf16 or f16");
    }
  }
  if (!includes(kFloats, head.values))
    refuse("the format's ", name, " has no group, so its values must be f32, f16 or bf16");
  return head;
}

}  // namespace

PageLayout::PageLayout(const ropekit_pages* given, int head_dim, DType dtype) {
  const ropekit_pages& pages = checked_struct(given, "pages");
  const ropekit_page_format& format = checked_struct(pages.format, "pages.format");
  block_size_ = pages.block_size;
  heads_ = pages.heads != 0 ? pages.heads : 1;
  if (block_size_ < 1 || block_size_ > kMaxBlockSize)
    refuse("block_size is ", block_size_, ", but must be from 1 to ", kMaxBlockSize);
  if (heads_ < 1 || heads_ > ROPEKIT_MAX_HEADS)
    refuse("the pages have ", heads_, " heads, but must have from 1 to ", ROPEKIT_MAX_HEADS);
  if (pages.dtype != 0 && pages.dtype != ROPEKIT_F16 && pages.dtype != ROPEKIT_BF16)
    fail(Status::invalid_dtype, "the pages have dtype ", ropekit_dtype_name(pages.dtype),
         ", but must have bf16 or f16");
  if (format.row_multiple < 0 || format.row_multiple > kMaxRowMultiple)
    refuse("the format's row_multiple is ", format.row_multiple, ", but must be from 0 to ", kMaxRowMultiple);
  if (format.k.swizzled != 0) refuse("the format's K has swizzled scales, which only V may have");
  k_ = checked_head(format.k, "K", pages, head_dim, dtype);
  if (lists(format, ROPEKIT_V_VALUES)) v_ = checked_head(format.v, "V", pages, head_dim, dtype);
  lay_out(format);
}

int64_t PageLayout::field_bytes(ropekit_page_field field) const {
  const ropekit_head_format& head = field <= ROPEKIT_K_SCALES ? k_ : v_;
  if (field == ROPEKIT_K_SCALES || field == ROPEKIT_V_SCALES)
    return int64_t{group_count(head)} * size_of(static_cast<DType>(head.scales));
  return bytes_of(head.channels - head.tail, static_cast<DType>(head.values)) + 2 * head.tail;
}

void PageLayout::lay_out(const ropekit_page_format& format) {
  const int multiple = std::max(format.row_multiple, 1);
  for (const auto& fields : format.planes) {
    int64_t row = 0;
    for (const ropekit_page_field field : fields) {
      if (field == 0) continue;
      if (field < 0 || field > ROPEKIT_V_SCALES || places_[field] || field_bytes(field) == 0)
        refuse("the format's planes list field ", field, ", which it does not have, or has listed before");
      places_[field] = Place{bytes_ + row, 0, 0};
      row += field_bytes(field);
    }
    row = ceil_div(row, multiple) * multiple;
    for (const ropekit_page_field field : fields) {
      if (std::optional<Place>& place = places_[field]) {
        place->row_stride = block_size_ == 1 ? 0 : format.heads_last != 0 ? heads_ * row : row;
        place->head_stride = heads_ == 1 ? 0 : format.heads_last != 0 ? row : block_size_ * row;
      }
    }
    bytes_ += row * block_size_ * heads_;
  }
  for (const ropekit_page_field field : {ROPEKIT_K_VALUES, ROPEKIT_K_SCALES, ROPEKIT_V_SCALES}) {
    if (!places_[field] && field_bytes(field) != 0) refuse("the format's planes do not list field ", field);
  }
}

Heads PageLayout::view(const Argument& memory, ropekit_page_field field, int alignment) const {
  const std::optional<Place>& place = places_[field];
  if (!place || memory.empty()) return {};
  const Heads heads{memory.data() + place->offset, memory.stride(0), place->row_stride, place->head_stride};
  const auto strides = static_cast<uintptr_t>(heads.batch_stride | heads.seq_stride | heads.head_stride);
  if ((reinterpret_cast<uintptr_t>(heads.data) | strides) % alignment != 0)
    refuse(memory.name(), " has pages or rows that are not aligned to their ", alignment, "-byte values");
  return heads;
}

Operand PageLayout::operand_in(const Argument& memory, const ropekit_head_format& head,
                               ropekit_page_field values) const {
  memory.require_rank(2, 2, "[blocks, bytes], since it has a format");
  memory.require_contiguous_last_axis();
  if (memory.shape(1) < bytes_) {
    refuse(memory, ", but a page of ", block_size_, " tokens and ", heads_, heads_ == 1 ? " head" : " heads",
           " needs ", bytes_, " bytes in this format");
  }
  const auto dtype = static_cast<DType>(head.values), scale_dtype = static_cast<DType>(head.scales);
  if (head.tail != 0 && bytes_of(head.channels - head.tail, dtype) % 2 != 0)
    refuse("the format's tail would start at an odd byte");
  Operand operand{{}, heads_, head.channels, {}, {}, {}};
  operand.cache = {view(memory, values, head.tail != 0 ? 2 : size_of(dtype)), dtype, nullptr, 0};
  if (head.group == 0) return operand;
  operand.token_scales = view(memory, values + 1, size_of(scale_dtype));
  operand.groups = {head.group,        head.tail, scale_dtype, head.smallest_scale, head.power_of_two != 0,
                    head.swizzled != 0};
  return operand;
}

}  // namespace ropekit::detail
