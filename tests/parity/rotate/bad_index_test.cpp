// An index that is out of range is refused on the host, with nothing written, and skipped and flagged on a
// GPU.
#include <cmath>

#include "tests/support/refusal.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

// With a norm or a cache, these take different layouts of the token kernel.
constexpr DType kKernelChoosingDTypes[] = {DType::f32, DType::f16};

class BadIndex : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped() && !HasFailure()) use(DType::f32);
  }

  void use(DType dtype) { k_ = &space_.array_of(dtype, std::vector(3 * 16, 0.5)); }

  // Of K's three tokens, a GPU must change exactly those in `changed`.
  void expect_caught(const std::function<void(const Backend&)>& call, uint32_t fault,
                     const std::string& words, std::vector<bool> changed) {
    for (int i = 0; i < k_->size(); ++i) k_->set(i, 0.5);
    if (device().is_cuda()) {
      EXPECT_EQ(space_.run(call), fault);
    } else {
      EXPECT_TRUE(refused([&] { space_.run(call); }, words));
      changed.assign(3, false);
    }
    for (int token = 0; token < 3; ++token) EXPECT_EQ(k_->get(token * 16) != 0.5, changed[token]) << words;
  }

  Tensor list(const std::vector<double>& values) { return space_.array_of(DType::i64, values).list(); }
  Tensor k() { return k_->view({3, 1, 16}); }

  const Rope rope_{{.head_dim = 16, .pairing = Pairing::split_half, .theta = 1e4}};
  Workspace space_{device()};
  Array* k_ = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, BadIndex, ::testing::ValuesIn(devices()), ::testing::PrintToStringParamName());

TEST_P(BadIndex, ATableRow) {
  const Tensor table = space_.array_of(DType::f16, std::vector(16 * 16, 0.25)).view({16, 16});
  for (const double row : {16.0, -1.0, 0x1p32}) {
    for (const int choice : {0, 1, 2, 3}) {
      use(kKernelChoosingDTypes[choice / 2]);
      const auto norm = choice % 2 == 0 ? std::optional<RmsNorm>() : RmsNorm{.gain = Gain::none};
      const RotateArgs args{.k = k(), .positions = list({15, row, 0}), .table = table, .k_norm = norm};
      expect_caught([&](const Backend& on) { rotate(rope_, args, on); }, ROPEKIT_FAULT_TABLE_ROW,
                    "token 1 has position " + std::to_string(static_cast<int64_t>(row)), {true, false, true});
    }
  }
  expect_caught([&](const Backend& on) { rotate(rope_, {.k = k(), .positions = 14, .table = table}, on); },
                ROPEKIT_FAULT_TABLE_ROW, "table has 16 rows", {true, true, false});
}

// Teams of 5 and of 6 leave a warp two lanes, which cannot hold all three of a token's axes.
TEST_P(BadIndex, ATableRowOnTheLastOfSeveralAxes) {
  if (!device().is_cuda()) GTEST_SKIP() << "the host refuses the call";
  for (const int head_dim : {80, 96}) {
    RopeOptions options{.head_dim = head_dim, .pairing = Pairing::split_half, .theta = 1e4};
    for (int pair = 0; pair < head_dim / 2; ++pair) options.pair_axis.push_back(pair % 3);
    const int tokens = filling(device(), {.k_heads = 0}).seq;
    std::vector<double> ids(3 * tokens, 1);
    for (const int axis : {0, 1, 2}) ids[axis * tokens] = 2e9;
    const Array& q = space_.array_of(DType::f16, std::vector(tokens * head_dim, 0.5));
    const RotateArgs args{
        .q = q.view({tokens, head_dim}),
        .positions = space_.array_of(DType::i32, ids).view({3, tokens}),
        .table = space_.array_of(DType::f16, std::vector(2 * head_dim, 0.25)).view({2, head_dim})};
    EXPECT_EQ(space_.run([&](const Backend& on) { rotate(Rope(options), args, on); }),
              ROPEKIT_FAULT_TABLE_ROW);
    for (int token = 0; token < tokens; ++token) ASSERT_EQ(q.get(token * head_dim), token == 0 ? 0.5 : 0);
  }
}

TEST_P(BadIndex, ASequenceBoundary) {
  const auto check = [&](const std::vector<double>& boundaries, const char* words,
                         const std::vector<bool>& changed) {
    RotateArgs args{.k = k(), .positions = Positions::ragged(list(boundaries))};
    args.positions.start = 1;
    expect_caught([&](const Backend& on) { rotate(rope_, args, on); }, ROPEKIT_FAULT_CU_SEQLENS, words,
                  changed);
  };
  check({0, 2}, "ends at 2", {true, true, false});
  check({0, 1, 4}, "ends at 4", {false, false, false});
  check({1, 3}, "must be 0", {false, true, true});
  check({-1, 1, 3}, "must be 0", {false, true, true});
  check({0, 9, 3}, "below the 9", {false, false, false});
  check({0}, "ends at 0", {false, false, false});
}

// Heads of 14 take the scalar kernel.
TEST_P(BadIndex, APositionPastTheRopesLengthsOnAnyAxis) {
  for (const int head_dim : {16, 14}) {
    RopeOptions options{.head_dim = head_dim, .pairing = Pairing::split_half, .theta = 1e4};
    options.pair_axis.assign(head_dim / 2, 0);
    options.pair_axis.back() = 2;
    const Rope rope = Rope::from_parameters(
        options, R"({"rope_type": "dynamic", "factor": 2, "original_max_position_embeddings": 100})");
    for (const DType dtype : kKernelChoosingDTypes) {
      use(dtype);
      for (const int axis : {0, 1, 2}) {
        std::vector<double> ids(9, 99);
        ids[3 * axis + 1] = 100;
        for (const DType id_dtype : {DType::i32, DType::f32}) {
          if (id_dtype == DType::f32) ids[3 * axis + 1] = 99.5;
          const RotateArgs args{.k = k_->view({3, 1, head_dim}, {16, 16, 1}),
                                .positions = space_.array_of(id_dtype, ids).view({3, 3})};
          expect_caught([&](const Backend& on) { rotate(rope, args, on); }, ROPEKIT_FAULT_POSITION, "seq_len",
                        {true, false, true});
        }
      }
    }
  }
}

TEST_P(BadIndex, AGivenScaleOutOfRange) {
  for (const int head_dim : {16, 14}) {
    const Rope rope({.head_dim = head_dim, .pairing = Pairing::split_half, .theta = 1e4});
    for (const double scale : {0.0, -1.0, 1e-19, 1e19, double{INFINITY}, double{NAN}}) {
      for (const DType dtype : kKernelChoosingDTypes) {
        use(dtype);
        const Array& out = space_.array(DType::f8_e4m3, 3 * head_dim);
        const RotateArgs args{.k = k_->view({3, 1, head_dim}, {16, 16, 1}),
                              .k_out = out.view({3, 1, head_dim}),
                              .k_out_scale = space_.array_of(DType::f32, {scale}).list()};
        expect_caught([&](const Backend& on) { rotate(rope, args, on); }, ROPEKIT_FAULT_SCALE,
                      "k_out_scale[0] is", {false, false, false});
        for (const double code : out.values()) ASSERT_TRUE(std::isnan(code)) << scale;
      }
    }
  }
}

TEST_P(BadIndex, ASlotToShift) {
  const ShiftArgs far{k_->view({1, 3, 1, 16}), 1, {}, list({0x1p32})};
  expect_caught([&](const Backend& on) { shift(rope_, far, on); }, ROPEKIT_FAULT_SLOT,
                "slots[0] is 4294967296", {false, false, false});
  const ShiftArgs args{k_->view({1, 3, 1, 16}), 1, {}, list({2, 3, -1})};
  expect_caught([&](const Backend& on) { shift(rope_, args, on); }, ROPEKIT_FAULT_SLOT, "slots[1] is 3",
                {false, false, true});
}

TEST_P(BadIndex, ASlotToStore) {
  for (const int choice : {0, 1, 2, 3}) {
    const DType dtype = kKernelChoosingDTypes[choice / 2];
    const double slot = choice % 2 == 0 ? 4 : 0x1p32;
    use(dtype);
    const Array &k_cache = space_.array(dtype, 4 * 16), &v_cache = space_.array(dtype, 4 * 16);
    const Tensor v = space_.array_of(dtype, std::vector(3 * 16, 1.0)).view({3, 16});
    const RotateAndCacheArgs args{
        {}, k(), v, 1, {k_cache.view({2, 2, 1, 16}), v_cache.view({2, 2, 1, 16})}, list({3, slot, 1})};
    expect_caught([&](const Backend& on) { rotate_and_cache(rope_, args, on); }, ROPEKIT_FAULT_SLOT,
                  "the cache has 4 slots", {true, true, true});
    for (int i = 0; i < 4 * 16; ++i) {
      const bool stored = device().is_cuda() && i / 16 % 2 == 1;
      ASSERT_EQ(!std::isnan(k_cache.get(i)), stored);
      ASSERT_EQ(v_cache.get(i) == 1, stored);
    }
  }
}

}  // namespace
}  // namespace ropekit::test
