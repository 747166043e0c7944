// Caches in an engine's raw memory. ropekit/c/pages.h describes the fields.
#pragma once

#include <cstdint>
#include <optional>

#include "ropekit/c/pages.h"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit {

using PageFormat = ropekit_page_format;

// Finds a preset. To describe another format, change a copy.
inline const PageFormat& page_format(const char* name) {
  const PageFormat* format = nullptr;
  detail::call(ropekit_find_page_format, name, &format);
  return *format;
}

struct Pages {
  const PageFormat* format = nullptr;  // It must outlive every call that takes these pages.
  int block_size = 16;
  int heads = 1;
  int head_dim = 0;
  DType dtype{};
};

namespace detail {

// The C API's struct, for pages that may be absent.
class RawPages {
 public:
  explicit RawPages(const std::optional<Pages>& pages) {
    if (!pages) return;
    raw_ = {sizeof raw_,  pages->format,   pages->block_size,
            pages->heads, pages->head_dim, static_cast<ropekit_dtype>(pages->dtype)};
  }

  [[nodiscard]] const ropekit_pages* get() const { return raw_.struct_size != 0 ? &raw_ : nullptr; }

 private:
  ropekit_pages raw_{};
};

}  // namespace detail

inline int64_t page_bytes(const Pages& pages) {
  int64_t bytes = 0;
  detail::call(ropekit_page_bytes, detail::RawPages(pages).get(), &bytes);
  return bytes;
}

}  // namespace ropekit
