// Compares how three thetas weigh a million keys by distance, and finds the theta that a context needs.
#include <cmath>
#include <cstdio>
#include <vector>

#include "ropekit/ropekit.hpp"

namespace {

constexpr int64_t kKeys = 1 << 20, kBucketSize = 4096;

// The mean |score| of all-ones content in each bucket, for a query that follows the keys.
std::vector<float> decay_curve(const ropekit::Rope& rope) {
  ropekit::BucketsArgs args{.options = {.num_keys = kKeys, .query_position = kKeys - 1, .causal = true},
                            .bucket_size = kBucketSize};
  const int64_t count = ropekit::buckets_size(rope, args, ropekit::Host{}).buckets;
  std::vector<float> mean_abs(count);
  args.mean_abs = ropekit::Tensor(mean_abs.data(), ropekit::DType::f32, {count});
  ropekit::buckets(rope, args, ropekit::Host{});
  return mean_abs;
}

}  // namespace

int main() try {
  constexpr int kShown[] = {0, 1, 4, 16, 64, 255};
  std::printf(
      "Mean |score| of %ld keys from each distance on: all-ones logits, head size 128, causal.\n\n%10s",
      kBucketSize, "theta");
  for (const int bucket : kShown) std::printf("%9ld", bucket * kBucketSize);
  std::printf("  first negative\n");

  for (const double theta : {1e4, 5e5, 1e7}) {
    const ropekit::Rope rope({.head_dim = 128, .pairing = ropekit::Pairing::split_half, .theta = theta});
    const std::vector<float> curve = decay_curve(rope);
    int64_t negative = 0;
    ropekit::first_negative(rope, {.limit = kKeys, .distance = &negative}, ropekit::Host{});
    std::printf("%10.0f", theta);
    for (const int bucket : kShown) std::printf("%9.3f", curve[bucket]);
    std::printf("%16ld\n", negative);
  }

  const auto theta = ropekit::smallest_theta({.head_dim = 128, .context_length = 32768}, ropekit::Host{});
  std::printf("\nOf 100 thetas a decade, the smallest with no negative score in 32,768 positions is %.0f.\n",
              theta.value_or(NAN));
} catch (const ropekit::Error& error) {
  std::fprintf(stderr, "decay: %s\n", error.what());
  return 1;
}
