#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/group.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

inline std::string to_message(nlohmann::json json) {
  change_leaves(json, wrap_non_finite);
  return dump(json);
}

inline nlohmann::json from_message(std::string_view text) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, false);
  if (json.is_discarded()) fail<std::logic_error>("Group", "the ranks did not make the same calls in the same order");
  if (text.find(non_finite_tag) != std::string_view::npos) change_leaves(json, unwrap_non_finite);
  return json;
}

/// Gathers messages of any length. That is one collective, unless one is longer than any before it.
class Gatherer {
 public:
  explicit Gatherer(Group& group) : group_(&group) {}

  std::vector<std::string> texts(std::string_view own) {
    const auto ranks = static_cast<std::size_t>(group_->size());
    while (true) {
      const std::size_t slot = sizeof(Length) + room_;
      std::string sent(slot, '\0');
      const Length own_length = own.size();
      std::memcpy(sent.data(), &own_length, sizeof own_length);
      own.copy(sent.data() + sizeof(Length), room_);
      std::string all(slot * ranks, '\0');
      group_->all_gather(std::as_bytes(std::span{sent}), std::as_writable_bytes(std::span{all}));

      std::vector<std::string> messages;
      Length longest = 0;
      for (std::size_t start = 0; start < all.size(); start += slot) {
        Length length = 0;
        std::memcpy(&length, &all[start], sizeof length);
        longest = std::max(longest, length);
        messages.push_back(all.substr(start + sizeof length, std::min<Length>(length, room_)));
      }
      if (longest <= room_) return messages;
      if (longest > most_bytes) fail("Group", "a rank's message may have 1 GiB, and one has {} bytes", longest);
      room_ = longest + longest / 4;
    }
  }

  std::vector<nlohmann::json> operator()(nlohmann::json own) {
    std::vector<nlohmann::json> all;
    for (const std::string& text : texts(to_message(std::move(own)))) all.push_back(from_message(text));
    return all;
  }

 private:
  using Length = std::uint64_t;
  static constexpr Length most_bytes = Length{1} << 30U;

  Group* group_;
  std::size_t room_ = 1024 - sizeof(Length);
};

/// What the first rank gave. No rank returns before that one has called.
inline std::string text_of_first_rank(Group& group, std::string text) {
  if (group.size() == 1) return text;
  std::uint64_t length = text.size();
  group.broadcast(std::as_writable_bytes(std::span{&length, 1}));
  text.resize(length);
  if (length > 0) group.broadcast(std::as_writable_bytes(std::span{text}));
  return text;
}

inline nlohmann::json json_of_first_rank(Group& group, nlohmann::json json) {
  return from_message(text_of_first_rank(group, group.rank() == 0 ? to_message(std::move(json)) : ""));
}

}  // namespace torchtally::detail
