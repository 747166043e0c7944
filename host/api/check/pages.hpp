// Checks a page format, and works out where each part of a head lies in an engine's raw memory.
#pragma once

#include <optional>

#include "host/api/check/activation.hpp"
#include "ropekit/c/pages.h"

namespace ropekit::detail {

inline constexpr DTypes kPageDTypes = only(DType::u8) | only(DType::i8) | kFp8;

class PageLayout {
 public:
  // `head_dim` and `dtype` stand in for what neither the format nor the pages say. Each may be zero.
  PageLayout(const ropekit_pages* given, int head_dim, DType dtype);

  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] int block_size() const { return block_size_; }
  [[nodiscard]] bool has_v() const { return places_[ROPEKIT_V_VALUES].has_value(); }
  [[nodiscard]] int k_dim() const { return k_.channels; }
  [[nodiscard]] int v_dim() const { return v_.channels; }

  // Each gives an operand that has only its sizes and its cache, in `memory`, which is [blocks, bytes].
  [[nodiscard]] Operand k_in(const Argument& memory) const {
    return operand_in(memory, k_, ROPEKIT_K_VALUES);
  }
  [[nodiscard]] Operand v_in(const Argument& memory) const {
    return operand_in(memory, v_, ROPEKIT_V_VALUES);
  }

 private:
  // A field's first byte in a page, and its strides.
  struct Place {
    int64_t offset;
    int64_t row_stride;
    int64_t head_stride;
  };

  void lay_out(const ropekit_page_format& format);
  [[nodiscard]] int64_t field_bytes(ropekit_page_field field) const;
  [[nodiscard]] Heads view(const Argument& memory, ropekit_page_field field, int alignment) const;
  [[nodiscard]] Operand operand_in(const Argument& memory, const ropekit_head_format& head,
                                   ropekit_page_field values) const;

  int block_size_;
  int heads_;
  ropekit_head_format k_{};  // These two have no field left unset.
  ropekit_head_format v_{};
  std::optional<Place> places_[ROPEKIT_V_SCALES + 1];
  int64_t bytes_ = 0;
};

}  // namespace ropekit::detail
