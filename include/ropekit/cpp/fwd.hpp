// Declares the classes of the C++ layer.
#pragma once

namespace ropekit {

class Backend;
class DeviceRope;
class Error;
class Rope;
struct Tensor;

}  // namespace ropekit
