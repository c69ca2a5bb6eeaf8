#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/value.hpp"
#include "torchtally/detail/face/stable_iterator.hpp"

namespace torchtally {
namespace detail {
struct MediaAccess;
struct MediaItem;
/// To pass a tensor, include <torchtally/torch/device.hpp>, which specializes this.
template <class T>
struct MediaTraits;
}  // namespace detail

/// The keys and values that callbacks share, in the order in which the keys were first written.
///
///     logs["scale"] = 2.5;
///     logs.add_mean("accuracy", correct, batch_size);
///
/// Writing to "kind", "step", "time" or an empty key throws an InputError. As with std::map, iterators and references
/// stay valid when other keys are written or erased. A range-for does not visit the keys that it adds.
class Logs {
 public:
  /// One key with its value.
  struct Entry {
    std::string key;  ///< The name of the value, such as "loss".
    Value value;      ///< The number or the text.
  };

  /// The left side of `logs["key"] = value`. It cannot be read: use number(), text() or find().
  class Slot {
   public:
    // NOLINTBEGIN(misc-unconventional-assign-operator): a write-only proxy.
    void operator=(Value value) &&;            ///< Stores a Value under the key.
    void operator=(std::string_view text) &&;  ///< Stores a copy of the text under the key.
    /// Stores a number, or a tensor of one element, under the key.
    template <ScalarLike T>
    void operator=(const T& number) && {
      std::move(*this) = Value{number, key_};
    }
    /// Stores the optional's value. An empty optional erases the key.
    template <class T>
    void operator=(const std::optional<T>& value) && {
      if (value) {
        std::move(*this) = *value;
      } else {
        logs_->erase(key_);
      }
    }
    // NOLINTEND(misc-unconventional-assign-operator)
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;

   private:
    friend class Logs;
    Slot(Logs& logs, std::string_view key) : logs_(&logs), key_(key) {}
    Logs* logs_;
    std::string_view key_;
  };

  Logs();  ///< Makes logs with no key.
  /// Makes logs of numbers, as in `Logs{{"eval_loss", 1.5}}`.
  Logs(std::initializer_list<std::pair<std::string_view, double>> numbers);
  Logs(const Logs& other);                 ///< Copies the keys and their values.
  Logs(Logs&& other) noexcept;             ///< Takes the keys and their values over.
  Logs& operator=(const Logs& other);      ///< Replaces all keys by copies of those of `other`.
  Logs& operator=(Logs&& other) noexcept;  ///< Replaces all keys by those of `other`.
  ~Logs();                                 ///< Frees the keys and their values.

  /// Takes a number, a string or a tensor of one element. A tensor is copied on its device and read with the record.
  [[nodiscard]] Slot operator[](std::string_view key) { return {*this, key}; }

  /// The record gets the weighted mean of the values added since the last record. A weight of 0 adds nothing. Using
  /// two of the add_ calls on one key throws an InputError, as does a weight that is negative or not finite.
  template <ScalarLike T>
  void add_mean(std::string_view key, const T& value, double weight = 1) {
    add(Kind::mean, key, detail::to_scalar(value, key), weight);
  }
  /// The record gets the sum of the values added since the last record.
  template <ScalarLike T>
  void add_sum(std::string_view key, const T& value) {
    add(Kind::sum, key, detail::to_scalar(value, key), 1);
  }
  /// The record gets the largest of the values added since the last record.
  template <ScalarLike T>
  void add_max(std::string_view key, const T& value) {
    add(Kind::max, key, detail::to_scalar(value, key), 1);
  }
  /// The record gets the sum, divided by the seconds of working time since the last record.
  template <ScalarLike T>
  void add_rate(std::string_view key, const T& amount) {
    add(Kind::rate, key, detail::to_scalar(amount, key), 1);
  }

  /// The record gets a histogram of a tensor of any shape, with NaN and infinities counted apart. Histograms and images
  /// go to TensorBoard and the report. Of the members below, only erase() and clear() see them.
  template <std::same_as<at::Tensor> T>
  void histogram(std::string_view key, const T& values) {
    add_media(detail::MediaTraits<T>::histogram(key, values));
  }
  /// The record gets an image of shape [H, W], [C, H, W] or [H, W, C] with 1, 3 or 4 channels, or a batch as a grid.
  /// Integers are clipped to [0, 255], and other types to [0, 1]. Any other shape throws an InputError.
  template <std::same_as<at::Tensor> T>
  void image(std::string_view key, const T& pixels) {
    add_media(detail::MediaTraits<T>::image(key, pixels));
  }

  /// The value of a key, or null if the key is absent.
  [[nodiscard]] const Value* find(std::string_view key) const;
  /// Whether the key is there.
  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != nullptr; }
  /// The number of a key. Absent if the key is missing or holds a text. It waits for a tensor that is on its device.
  [[nodiscard]] std::optional<double> number(std::string_view key) const;
  /// The text of a key. Absent if the key is missing or holds a number.
  [[nodiscard]] std::optional<std::string> text(std::string_view key) const;

  /// Removes a key, and tells whether it was there.
  bool erase(std::string_view key);
  /// Removes all keys but keeps their memory, so that writing the same keys again allocates nothing.
  void clear();

  /// A random-access iterator over `const Entry`, at the first key.
  [[nodiscard]] detail::StableIterator<Logs, Entry> begin() const { return {*this, serial_at(0)}; }
  /// The iterator past the last key.
  [[nodiscard]] detail::StableIterator<Logs, Entry> end() const { return {*this, next_serial_}; }
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }  ///< The number of keys.
  [[nodiscard]] bool empty() const { return nodes_.empty(); }       ///< Whether there is no key.

 private:
  friend struct detail::LogsAccess;
  friend struct detail::MediaAccess;
  friend class detail::StableIterator<Logs, Entry>;
  using Kind = detail::Aggregate::Kind;
  struct Node {
    Entry entry;
    std::uint64_t serial = 0;
  };

  void add(Kind kind, std::string_view key, detail::Scalar scalar, double weight);
  void add_media(std::shared_ptr<const detail::MediaItem> item);
  Value& value_for(std::string_view key);
  [[nodiscard]] std::size_t bucket_of(std::string_view key) const;
  [[nodiscard]] std::size_t position_of(std::string_view key) const;
  void reindex();
  [[nodiscard]] const Entry& entry_at(std::ptrdiff_t position) const;
  [[nodiscard]] std::uint64_t serial_at(std::ptrdiff_t position) const;
  [[nodiscard]] std::ptrdiff_t position_from(std::uint64_t serial) const;

  // These two own the nodes, and never move one. A copy has all of its nodes in one allocation, because many small ones
  // that are kept, as a run's history is, split the free memory between tensors into pieces that no tensor fits.
  std::vector<Node> copied_;
  std::vector<std::unique_ptr<Node>> added_;
  std::vector<Node*> nodes_;  // Those in use, in order.
  std::vector<Node*> spare_;
  std::vector<std::uint32_t> buckets_;  // Open addressing: a position plus one, or 0.
  std::uint64_t next_serial_ = 0;
  std::vector<std::shared_ptr<const detail::MediaItem>> media_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/logs.ipp"
#endif
