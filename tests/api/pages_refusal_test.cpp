// Bad pages, formats, factors and conversions get an error, and nothing is written.
#include "tests/api/refusal_fixture.hpp"

namespace ropekit::test {
namespace {

// NVFP4 with groups of 2, so that the fixture's heads of 8 have four. A page takes 128 bytes.
class PagesRefusal : public Refusal {
 protected:
  PagesRefusal() { format_.k.group = format_.v.group = 2; }

  RotateAndCacheArgs paged_step() {
    RotateAndCacheArgs args = step();
    args.v = at(200, {3, 2, 8});
    args.cache =
        PagedCache::from_pages(at(300, {2, 128}, DType::u8), {&format_, 4, 2}, at(500, {}), at(501, {}));
    return args;
  }

  // Gives the arguments a format of their own, to spoil.
  PageFormat& own_format(RotateAndCacheArgs& args) {
    args.cache.pages = Pages{&(spoiled_ = format_), 4, 2};
    return spoiled_;
  }

  PageFormat format_ = page_format("nvfp4");
  PageFormat spoiled_{};
};

TEST_F(PagesRefusal, MemoryAndSizes) {
  const RotateAndCacheArgs args = paged_step();
  const auto pages = [this](int block_size, int heads, int head_dim = 0) {
    return Pages{&format_, block_size, heads, head_dim};
  };
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k.shape[1] = 127, "needs 128 bytes in this format");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k = at(300, {256}, DType::u8), "must be [blocks, bytes]");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k.dtype = ROPEKIT_F16, "cache.k has dtype f16");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k.strides[0] = 64,
                 "cache.k is written, but overlaps itself");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k.data = a.v.data, "cache.k is written, but overlaps v");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.v = a.cache.k, "the pages in cache.k hold V too");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = pages(2, 2),
                 "block_size is 2, but this format's swizzled");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = pages(0, 2), "block_size is 0");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = pages(4, 1), "the pages were given heads=1");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = pages(4, 2, 16),
                 "the pages hold keys of 16 channels");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = pages(4, 2, 4),
                 "swizzled scales need a multiple of 8");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = Pages{&page_format("nvfp4")},
                 "K has heads of 8, but the format needs whole groups of 16");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = Pages{&page_format("ds_mla")},
                 "give the pages a dtype");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.pages = Pages{}, "pages.format is null");
  EXPECT_REFUSED(rotate_and_cache, args, a.v = {}, "v is required");
  EXPECT_TRUE(refused([] { page_format("fp4"); }, "must be one of ds_mla, ds_v4"));
  EXPECT_TRUE(refused([] { page_bytes({&page_format("nvfp4")}); }, "head_dim is required"));
}

TEST_F(PagesRefusal, Scales) {
  const RotateAndCacheArgs args = paged_step();
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k_scale = {}, "k_scale is required");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.v_scale = {}, "v_scale is required");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k_token_scales = at(600, {2, 4, 2}),
                 "the pages hold their own scales");
  EXPECT_REFUSED(rotate_and_cache, args,
                 (own_format(a).k = {0, ROPEKIT_F4_E2M1, 8, ROPEKIT_F8_E8M0, 1e-9F, 1, 0, 0}),
                 "k_scale is given, but this format takes none");
  memory_[501] = 0;
  expect_on_host(rotate_and_cache, args, "v_scale[0] is 0");
}

TEST_F(PagesRefusal, Formats) {
  const RotateAndCacheArgs args = paged_step();
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).struct_size = 8, "pages.format.struct_size is 8");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.group = 1, "must have an even group");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.group = 0, "no group, so it can have no scales");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.values = ROPEKIT_BF16,
                 "its values must be f8_e4m3, i8 or f4_e2m1");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.values = ROPEKIT_I8, "its values cannot be i8");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.scales = ROPEKIT_F16, "its scales must be");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.scales = ROPEKIT_F8_E8M0, "need power_of_two");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.scales = ROPEKIT_F32, "smallest_scale of 0");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.swizzled = 1, "only V may have");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.tail = 8, "before its tail");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).k.channels = 2048, "from 1 to 1024");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).planes[1][0] = 0, "do not list field 2");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).planes[3][1] = ROPEKIT_K_VALUES, "has listed before");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).planes[3][1] = 9, "list field 9");
  EXPECT_REFUSED(rotate_and_cache, args, own_format(a).planes[2][0] = 0, "list field 4");
}

TEST_F(PagesRefusal, Shifts) {
  const ShiftArgs args{.k = at(300, {2, 128}, DType::u8), .delta = 3, .pages = Pages{&format_, 4, 2}};
  EXPECT_REFUSED(shift, args, a.k.shape[1] = 127, "needs 128 bytes");
  EXPECT_REFUSED(shift, args, a.token_scales = at(600, {2, 4, 2}), "the pages hold their own scales");
  for (const Tensor& positions : {Tensor(), indices({4})}) {
    const ConvertArgs unplaced{.k = args.k, .positions = positions, .pages = args.pages};
    EXPECT_TRUE(refused([&] { convert(rope_, rope_, unplaced, Host{}); }, "blocks are in no order"));
  }
  EXPECT_REFUSED(shift, args, a.pages = std::nullopt, "k has dtype u8");
  EXPECT_REFUSED(shift, args, a.pages = Pages{&page_format("ds_mla")}, "give the pages a dtype");
}

TEST_F(Refusal, FactorsAndScalesOfQ) {
  RotateAndCacheArgs args = step();
  args.q_factor = at(800, {3, 4});
  args.q_out = at(600, {3, 4, 8}, DType::f8_e4m3);
  args.q_token_scales = at(700, {3, 4});
  EXPECT_REFUSED(rotate_and_cache, args, a.q_factor = at(800, {4}), "[tokens] or [tokens, heads]");
  EXPECT_REFUSED(rotate_and_cache, args, a.q_factor.dtype = ROPEKIT_F16, "q_factor has dtype f16");
  EXPECT_REFUSED(rotate_and_cache, args, a.q = a.q_out = a.q_token_scales = {},
                 "q_factor is given without q");
  EXPECT_REFUSED(rotate_and_cache, args, a.q_factor = a.q_token_scales,
                 "q_token_scales is written, but overlaps q_factor");
  EXPECT_REFUSED(rotate_and_cache, args, a.q_out = {}, "q_token_scales is given without q_out");
  EXPECT_REFUSED(rotate_and_cache, args, a.q_out.dtype = ROPEKIT_F8_E5M2, "q_out must be f8_e4m3");
  EXPECT_REFUSED(rotate_and_cache, args, a.q_out_scale = at(500, {}), "but not both");
  EXPECT_REFUSED(rotate_and_cache, args, a.q_token_scales.shape[1] = 2, "[tokens, heads] = [3, 4]");
}

TEST_F(Refusal, AVThatIsK) {
  RotateAndCacheArgs args = step();
  args.v = args.k.slice(2, 0, 6);
  args.write_k = false;
  args.v_norm = RmsNorm{at(800, {6})};
  EXPECT_REFUSED(rotate_and_cache, args, a.write_k = true, "k is written, but overlaps v");
  EXPECT_REFUSED(rotate_and_cache, args, a.v_norm = RmsNorm{at(800, {8})}, "v_norm.weight has shape [8]");
  EXPECT_REFUSED(rotate_and_cache, args, (a.v_norm = RmsNorm{.gain = Gain::none, .across_heads = true}),
                 "v_norm must be of each head");
  EXPECT_REFUSED(rotate_and_cache, args, a.v = a.cache.v = {}, "v_norm is given without v");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k.data = a.k.data, "cache.k is written, but overlaps k");
}

TEST_F(Refusal, ConversionsBetweenOtherChannels) {
  const std::vector<float> before = memory_;
  const auto to = [this](const RopeOptions& options) {
    return [=, this] { convert(rope_, Rope(options), {.k = at(0, {3, 2, 8})}, Host{}); };
  };
  EXPECT_TRUE(refused(to({16, Pairing::split_half, 1e5}), "head_dim is 8 and 16"));
  EXPECT_TRUE(refused(to({8, Pairing::split_half, 1e5, 4}), "rotary_dim is 8 and 4"));
  EXPECT_TRUE(refused(to({8, Pairing::interleaved, 1e5}), "the same pairing"));
  EXPECT_TRUE(
      refused(to({.head_dim = 8, .pairing = Pairing::split_half, .theta = 1e5, .pair_axis = {0, 1, 0, 1}}),
              "the same pair_axis"));
  EXPECT_TRUE(unchanged_since(before));
}

}  // namespace
}  // namespace ropekit::test
