// Takes the peers' place in the driver that is built without their sources.
#include <stdexcept>

#include "bench/peers/peers.hpp"

namespace ropekit::bench {

void launch_peer(const std::string& peer, const RotateAndCacheArgs& /*args*/, void* /*stream*/) {
  throw std::invalid_argument("this driver was built without " + peer + "; run scripts/meter --peers CASE");
}

}  // namespace ropekit::bench
