#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <utility>

namespace torchtally::detail {

/// Orders that only a seed and an epoch's number decide. std::shuffle may differ between standard libraries; the engine
/// and seed_seq may not.
class Shuffler {
 public:
  Shuffler(std::uint64_t seed, std::int64_t epoch) : random_(engine(seed, static_cast<std::uint64_t>(epoch))) {}

  void shuffle(std::span<std::size_t> order) {
    for (std::size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[random_() % left]);
  }

 private:
  static std::mt19937_64 engine(std::uint64_t seed, std::uint64_t epoch) {
    std::seed_seq seeds{seed, seed >> 32U, epoch};
    return std::mt19937_64{seeds};
  }

  std::mt19937_64 random_;
};

}  // namespace torchtally::detail
