#pragma once

#include <cstdint>

namespace torchtally::detail {

/// What the code in a scope gives an accelerator to do. It decides how many events are needed to time the scope.
enum class DeviceUse : std::uint8_t {
  any,
  none,
  /// A part of a micro-batch that an earlier micro-batch of the step has had too.
  repeated
};

/// A base of the callbacks whose hooks have DeviceUse::none.
struct HostOnly {};

}  // namespace torchtally::detail
