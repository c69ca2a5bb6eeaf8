#pragma once

#include <set>
#include <string>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"

namespace torchtally::detail {

/// The names of a checkpoint's parts. Each may become the name of a file.
class PartNames {
 public:
  const std::string& take(const std::string& name) {
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
      fail("Checkpoints", "a name is made of a-z, 0-9 and _, got '{}'", printable(name));
    }
    const auto [kept, is_new] = names_.insert(name);
    if (!is_new) fail("Checkpoints", "the name '{}' is taken", name);
    return *kept;
  }

  [[nodiscard]] bool contains(const std::string& name) const { return names_.contains(name); }

 private:
  std::set<std::string> names_{random_file};
};

}  // namespace torchtally::detail
