#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchtally/trackers/detail/mlflow_client.hpp"

namespace torchtally::detail::mlflow {

/// A key that is refused again and again would spoil every request that it is in, so its items are kept apart.
class DoomedKeys {
 public:
  void note_loss(const std::string& key) { ++losses_in_a_row_[key]; }
  void note_arrival(const std::string& key) { losses_in_a_row_.erase(key); }

  void take_from(std::vector<Item>& items) {
    constexpr int losses_that_doom_a_key = 3;
    if (losses_in_a_row_.empty()) return;
    std::erase_if(items, [this](const Item& item) {
      const auto losses = losses_in_a_row_.find(item.key);
      const bool is_doomed = losses != losses_in_a_row_.end() && losses->second >= losses_that_doom_a_key;
      if (is_doomed) items_[item.key].push_back(item);
      return is_doomed;
    });
  }

  [[nodiscard]] bool has_items() const { return !items_.empty(); }
  [[nodiscard]] const std::vector<Item>& items_of_first_key() const { return items_.begin()->second; }
  void drop_items_of_first_key() { items_.erase(items_.begin()); }
  void drop_items() { items_.clear(); }

 private:
  std::map<std::string, int> losses_in_a_row_;
  std::map<std::string, std::vector<Item>> items_;
};

}  // namespace torchtally::detail::mlflow
