#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <torch/library.h>

#include <cstdint>
#include <string>

#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail {

/// Each shared library may have a copy of torchtally. This offers one copy's `own` to the process, under the name
/// Service::published_as, and gives the one that was offered first. Call it once for each type.
///
/// All copies share LibTorch's dispatcher, so the address is published there, in the schema of an operator that is
/// never called. The dispatcher accepts only the first definition of a name, under its own lock.
template <class Service>
const Service& elect(const Service* own) {
  // LibTorch keeps pointers into the first copy, and that keeps what the others give it.
  platform::keep_loaded(own);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto address = reinterpret_cast<std::intptr_t>(own);
  try {
    const std::string schema = fmt::format("{}(int address={}) -> ()", Service::published_as, address);
    static const c10::RegistrationHandleRAII definition =
        dispatcher.registerDef(torch::schema(schema.c_str()), "torchtally");
    return *own;
  } catch (const c10::Error&) {
    const c10::OperatorHandle published = dispatcher.findSchemaOrThrow(Service::published_as, "");
    const std::int64_t first = published.schema().arguments().front().default_value()->toInt();
    return *reinterpret_cast<const Service*>(first);  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace torchtally::detail
