#pragma once

// state.json, with limits that are the same for writing and for reading.

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally::detail::checkpoints {

inline constexpr std::string_view state_name = "state.json";

/// Whoever made `state` has limited its nesting to deepest_state.
inline void write_state(const std::filesystem::path& folder, const nlohmann::json& state) {
  const std::string text = dump(state, 1);
  if (text.size() >= largest_stored_text) {
    fail("Checkpoints", "the saved states may take {} bytes as JSON, and take {}; keep large data in tensors",
         largest_stored_text, text.size());
  }
  auto file = File::overwrite(folder / state_name);
  file.write(text);
  file.write("\n");
  file.close();
}

/// A file that is not a JSON object is an InputError.
inline nlohmann::json read_state(const std::filesystem::path& folder) {
  try {
    nlohmann::json state = read_stored_json(folder / state_name);
    Stored{state}.require(state.is_object(), "a JSON object");
    return state;
  } catch (const DamagedField& error) {
    fail("checkpoint", "'{}' is corrupt: {} cannot be parsed: {}", printable(folder.string()), state_name,
         error.what());
  }
}

}  // namespace torchtally::detail::checkpoints
