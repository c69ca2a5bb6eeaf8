#pragma once

#include <stdexcept>

#include "torchtally/core/run_setup.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/stored_json.hpp"
#include "torchtally/detail/support/type_name.hpp"

namespace torchtally {

TORCHTALLY_INLINE RunSetup::RunSetup() { registered_.metadata = nlohmann::json::object(); }
TORCHTALLY_INLINE RunSetup::RunSetup(const RunSetup& other) = default;
TORCHTALLY_INLINE RunSetup::RunSetup(RunSetup&& other) noexcept = default;
TORCHTALLY_INLINE RunSetup& RunSetup::operator=(const RunSetup& other) = default;
TORCHTALLY_INLINE RunSetup& RunSetup::operator=(RunSetup&& other) noexcept = default;
TORCHTALLY_INLINE RunSetup::~RunSetup() = default;

TORCHTALLY_INLINE void RunSetup::add_metadata(const nlohmann::json& metadata) {
  require_open("add_metadata");
  if (!metadata.is_object()) detail::fail("Run", "metadata must be a JSON object, got {}", metadata.type_name());
  if (detail::nests_deeper_than(detail::deepest_state, detail::dump(metadata))) {
    detail::fail("Run", "metadata may nest {} levels deep, and this is deeper", detail::deepest_state);
  }
  registered_.metadata.update(metadata);
}

TORCHTALLY_INLINE void RunSetup::add_all(const RunSetup& other) {
  require_open("add_all");
  if (&other == this) detail::fail("Run", "add_all needs another set-up, but got the one that it was called on");
  const detail::Registrations& more = other.registered_;
  registered_.listeners.insert(registered_.listeners.end(), more.listeners.begin(), more.listeners.end());
  registered_.trackers.insert(registered_.trackers.end(), more.trackers.begin(), more.trackers.end());
  registered_.attachments.add_all(more.attachments);
  if (more.metadata.is_object()) registered_.metadata.update(more.metadata);  // It is null after a move.
}

TORCHTALLY_INLINE std::vector<RunSetup::Registered> RunSetup::callbacks() const {
  std::vector<Registered> all;
  for (const detail::Listener& listener : registered_.listeners) {
    if (listener.callback) all.push_back({listener.callback, listener.hooks});
  }
  return all;
}

TORCHTALLY_INLINE void RunSetup::refuse_slicing(const char* call, const std::type_info& whole,
                                                const std::type_info& given) {
  if (whole == given) return;
  detail::fail("Run", "{} would slice a {} to a {}; pass it as its own type, or in a std::shared_ptr", call,
               detail::type_name(whole), detail::type_name(given));
}

TORCHTALLY_INLINE void RunSetup::require_open(const char* call) const {
  if (registered_.sealed) detail::fail<std::logic_error>("Run", "{} must come before training begins", call);
}

TORCHTALLY_INLINE void RunSetup::keep(std::shared_ptr<Callback> callback, detail::HookSet hooks) {
  require_open("add_callback");
  if (!callback) detail::fail("Run", "add_callback needs a callback, got a null pointer");
  registered_.listeners.push_back({.callback = std::move(callback), .hooks = hooks});
}

TORCHTALLY_INLINE void RunSetup::keep(detail::Hook hook, detail::HookFunction function) {
  require_open("a hook's lambda");
  registered_.listeners.push_back({.function = std::move(function), .hook = hook});
}

TORCHTALLY_INLINE void RunSetup::keep(std::shared_ptr<Tracker> tracker) {
  require_open("add_tracker");
  if (!tracker) detail::fail("Run", "add_tracker needs a tracker, got a null pointer");
  registered_.trackers.push_back(std::move(tracker));
}

}  // namespace torchtally
