#include "host/api/check/score.hpp"

#include <cmath>

#include "host/api/check/activation.hpp"
#include "host/api/check/length.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr int64_t kMaxKeys = int64_t{1} << 31;

KeyLine checked_line(const ropekit_score_options& options, int64_t last) {
  if (options.query_position < -kMaxKeys || options.query_position > kMaxKeys) {
    refuse("query_position is ", options.query_position, ", but must be within +-2^31");
  }
  const KeyLine line{checked_key_count(options.num_keys, "num_keys"), options.query_position,
                     options.causal != 0};
  if (line.query > last) refuse_past(last, "query_position is ", line.query);
  if (line.visible().end - 1 > last) refuse_past(last, "num_keys is ", line.num_keys);
  if (const int64_t farthest = line.distances().end - 1; farthest > last)
    refuse_past(last, "query_position is ", line.query, ", which is ", farthest, " from the last key");
  return line;
}

double checked_scale(double scale, int head_dim) {
  if (scale == 0) return 1 / std::sqrt(head_dim);
  if (!std::isnormal(static_cast<float>(scale)) || scale < 0) {
    refuse("scale is ", scale, ", but must be positive, and within the range of f32");
  }
  return scale;
}

void require_head_dim(const Argument& heads, int head_dim) {
  if (heads.shape(-1) != head_dim) {
    refuse(heads.name(), " has head_dim ", heads.shape(-1), ", but this Rope was built for ", head_dim);
  }
  heads.require_contiguous_last_axis();
}

void check_real_shapes(const Argument& q, const Argument& k, int64_t num_keys) {
  if (!k) refuse(q, ", which is real content, so k must be given as [num_keys, kv_heads, head_dim]");
  if (!q) refuse(k, ", which is real content, so q must be given as [q_heads, head_dim]");
  if (q.rank() != 2 || k.rank() != 3) {
    refuse(q, " and ", k, ", but they must be [head_dim] each, or [q_heads, head_dim] and ",
           "[num_keys, kv_heads, head_dim]");
  }
  if (k.shape(0) != num_keys)
    refuse(k, ", but num_keys is ", num_keys, advice_if_heads_first(k.shape(1) == num_keys));
}

// What fixed and real content share. Either of q and k may be absent.
Content checked_content(const Argument& q, const Argument& k, double scale, const ropekit_rope& rope) {
  Content content = Content::all_ones(checked_scale(scale, rope.spec.head_dim), rope.attention_factor);
  if (q && k && q.dtype() != k.dtype()) {
    fail(Status::invalid_dtype, "q has dtype ", name(q.dtype()), " and k has ", name(k.dtype()),
         ", but they must match");
  }
  for (const Argument* heads : {&q, &k}) {
    if (!*heads) continue;
    require_head_dim(*heads, rope.spec.head_dim);
    content.dtype = heads->dtype();
  }
  content.q = q.data();
  content.k = k.data();
  return content;
}

}  // namespace

int64_t checked_key_count(int64_t count, const char* name) {
  if (count < 0 || count > kMaxKeys) refuse(name, " is ", count, ", but must be from 0 to 2^31");
  return count;
}

Content checked_real_content(const Argument& q, const Argument& k, double scale, const ropekit_rope& rope) {
  if (q.shape(-2) < 1 || q.shape(-2) > ROPEKIT_MAX_HEADS) {
    refuse(q, ", but must have from 1 to ", ROPEKIT_MAX_HEADS, " heads");
  }
  if (k.shape(1) == 0 || q.shape(-2) % k.shape(1) != 0) {
    refuse("q has ", q.shape(-2), " heads, which must be a multiple of k's ", k.shape(1));
  }
  Content content = checked_content(q, k, scale, rope);
  content.fixed = false;
  content.q_heads = static_cast<int32_t>(q.shape(-2));
  content.kv_heads = static_cast<int32_t>(k.shape(1));
  content.q_head_stride = q.stride(-2);
  content.k_key_stride = k.stride(0);
  content.k_head_stride = k.stride(1);
  return content;
}

CheckedScoreOptions::CheckedScoreOptions(const ropekit_score_options& options, const ropekit_rope& rope,
                                         const Target& target)
    : q(options.q, "q", target.with_f64(kFloats)),
      k(options.k, "k", target.with_f64(kFloats)),
      line(checked_line(options, last_position(rope))) {
  if (q) q.require_rank(1, 2, "[head_dim] or [q_heads, head_dim]");
  if (k) k.require_rank(1, 3, "[head_dim] or [num_keys, kv_heads, head_dim]");
  if (q.rank() <= 1 && k.rank() <= 1) {
    if (options.rotated != 0) {
      refuse("rotated is for real keys, [num_keys, kv_heads, head_dim]; a fixed k is always unrotated");
    }
    content = checked_content(q, k, options.scale, rope);
    return;
  }
  check_real_shapes(q, k, line.num_keys);
  content = checked_real_content(q, k, options.scale, rope);
  content.rotated = options.rotated != 0;
  if (content.rotated) content.rotary_scale = content.scale * rope.attention_factor;
}

Rows checked_rows(const Argument& output, int heads, int64_t length, const char* unit) {
  if (!output) return {};
  output.require_rank(1, 2, "[n] or [q_heads, n]");
  if ((output.rank() == 2 ? output.shape(0) : 1) != heads) {
    refuse(output, ", but must be [", heads, ", n]: a row for each query head");
  }
  require_room(output, length, unit);
  return {output.data(), output.rank() == 2 ? output.stride(0) : 0, output.dtype()};
}

void require_room(const Argument& output, int64_t length, const char* unit) {
  if (output.shape(-1) < length) refuse(output, ", but needs room for ", length, " ", unit);
  output.require_contiguous_last_axis();
}

}  // namespace ropekit::detail
