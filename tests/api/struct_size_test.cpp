// A program that was built with other headers must be told to rebuild, and never be misread.
#include <string>
#include <tuple>

#include "tests/api/refusal_fixture.hpp"

namespace ropekit::test {
namespace {

// Passes `use` a struct whose size is unset, shorter than ours, longer, and garbage.
template <class Struct, class Use>
void expect_other_sizes_refused(const std::string& name, const Use& use) {
  for (const size_t size : {size_t{0}, sizeof(Struct) - 8, sizeof(Struct) + 8, SIZE_MAX}) {
    Struct given{};
    given.struct_size = size;
    const auto call = [&] { use(&given); };
    EXPECT_TRUE(refused(call, name + ".struct_size is " + std::to_string(size)));
    EXPECT_TRUE(refused(call, "rebuild with the headers of ropekit " ROPEKIT_VERSION));
    EXPECT_EQ(given.struct_size, size);
  }
}

template <class Args, class... Outputs>
void expect_args_of_other_sizes_refused(ropekit_status (*function)(const ropekit_rope*, const Args*,
                                                                   const ropekit_backend*, Outputs...),
                                        const Rope& rope) {
  expect_other_sizes_refused<Args>("args", [&](const Args* args) {
    std::tuple<std::remove_pointer_t<Outputs>...> outputs;
    const auto call = [&](auto&... output) {
      return function(rope.get(), args, Backend(Host{}).get(), &output...);
    };
    const auto status = static_cast<Status>(std::apply(call, outputs));
    throw Error(status, std::get<ropekit_error>(outputs).message);
  });
}

TEST_F(Refusal, ArgumentsOfAnotherSize) {
  const auto expect_of = [&](auto... functions) {
    (expect_args_of_other_sizes_refused(functions, rope_), ...);
  };
  expect_of(ropekit_rotate, ropekit_rotate_and_cache, ropekit_shift, ropekit_convert, ropekit_write_table,
            ropekit_permute, ropekit_rotate_backward, ropekit_rotate_backward_size, ropekit_scores,
            ropekit_buckets, ropekit_buckets_size, ropekit_first_negative, ropekit_attention_mass,
            ropekit_attention_mass_size);
  expect_other_sizes_refused<ropekit_smallest_theta_args>("args", [](auto* args) {
    double theta = 0;
    detail::call(ropekit_smallest_theta, args, Backend(Host{}).get(), &theta);
  });
  expect_other_sizes_refused<ropekit_backend>("backend",
                                              [](auto* backend) { detail::call(ropekit_warm_up, backend); });
}

TEST_F(Refusal, RopeOptionsOfAnotherSize) {
  ropekit_rope* made = nullptr;
  const auto made_by = [&](auto function, auto... more) {
    return [=, &made](auto* options) { detail::call(function, options, more..., &made); };
  };
  expect_other_sizes_refused<ropekit_rope_options>("options", made_by(ropekit_rope_create));
  expect_other_sizes_refused<ropekit_rope_options>("options", made_by(ropekit_rope_from_parameters, "{}", 2));
  expect_other_sizes_refused<ropekit_axial_options>("options", made_by(ropekit_rope_axial));
  expect_other_sizes_refused<ropekit_config_options>("options", made_by(ropekit_rope_from_config));
  expect_other_sizes_refused<ropekit_config_options>("options",
                                                     [](auto* options) { detail::layer_types(*options); });
  expect_other_sizes_refused<ropekit_scaling>("scaling", [&](auto* scaling) {
    const auto options = detail::raw_options({8, Pairing::split_half, 1e4}, *scaling);
    made_by(ropekit_rope_create)(&options);
  });
  EXPECT_EQ(made, nullptr);
  expect_other_sizes_refused<ropekit_rope_info>(
      "info", [&](auto* info) { detail::call(ropekit_rope_get_info, rope_.get(), info); });
}

TEST_F(Refusal, InnerStructsOfAnotherSize) {
  // Calls `function` with arguments whose `field` points to the struct under test.
  const auto held_in = [&](auto function, auto args, auto field) {
    return [=, this](auto* inner) {
      auto outer = args;
      outer.*field = inner;
      detail::call(function, rope_.get(), &outer, Backend(Host{}).get());
    };
  };
  using Step = ropekit_rotate_and_cache_args;
  auto store = detail::sized<Step>();
  store.k = at(0, {3, 2, 8});
  expect_other_sizes_refused<ropekit_norm_options>(
      "k_norm_options", held_in(ropekit_rotate_and_cache, store, &Step::k_norm_options));
  expect_other_sizes_refused<ropekit_cache_options>(
      "cache_options", held_in(ropekit_rotate_and_cache, store, &Step::cache_options));
  expect_other_sizes_refused<ropekit_pages>("pages", [](auto* pages) {
    int64_t bytes = 0;
    detail::call(ropekit_page_bytes, pages, &bytes);
  });
  using Backward = ropekit_rotate_backward_args;
  expect_other_sizes_refused<ropekit_rotate_args>(
      "forward", held_in(ropekit_rotate_backward, detail::sized<Backward>(), &Backward::forward));
  expect_other_sizes_refused<ropekit_score_options>(
      "options",
      held_in(ropekit_scores, detail::sized<ropekit_scores_args>(), &ropekit_scores_args::options));
}

}  // namespace
}  // namespace ropekit::test
