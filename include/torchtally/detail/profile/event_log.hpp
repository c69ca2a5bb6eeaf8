#pragma once

#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/step_events.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail::profile {

/// Fills a StepEvents in bounded memory. Once a list is long, neighbours share entries, and ever more of them do.
class EventLog {
 public:
  /// Up to so many entries of a list, each event has its own.
  static constexpr int exact_entries = 50'000;
  /// A step that needs more entries than this even so is refused.
  static constexpr int most_entries = 4 * exact_entries;

  StepEvents events;

  /// Gives the call's entry.
  int add(const Call& call) {
    if (!events.calls.empty() && can_join(events.calls.back(), call)) {
      Call& shared = events.calls.back();
      ++shared.count;
      if (call.line != shared.line) shared.line = none;
      if (call.stage != Stage::backward) shared.end_node = call.end_node;
      return size_of(events.calls) - 1;
    }
    return append(events.calls, call);
  }

  /// Gives the kernel's entry.
  int add(Kernel kernel) {
    Kernel* shared = find_alike(events.kernels, kernel);
    if (shared == nullptr) return append(events.kernels, std::move(kernel));
    ++shared->count;
    shared->seconds += kernel.seconds;
    shared->flops += kernel.flops;
    shared->bytes += kernel.bytes;
    shared->page_faults += kernel.page_faults;
    return static_cast<int>(shared - events.kernels.data());
  }

  void add(const DeviceWait& wait) {
    if (DeviceWait* shared = find_alike(events.waits, wait)) {
      ++shared->count;
    } else {
      append(events.waits, wait);
    }
  }

  /// Gives the entry of a line of Python, which the same text has only one of.
  int add_line(const std::string& line) {
    const auto [found, is_new] = lines_.try_emplace(line, size_of(events.lines));
    if (is_new) events.lines.push_back(beginning_of(line));
    return found->second;
  }

 private:
  /// Generated code may have lines of any length.
  static std::string beginning_of(const std::string& line) {
    const std::string kept{whole_characters_in(line, 240)};
    return kept.size() < line.size() ? kept + "..." : kept;
  }

  template <class Entry>
  static int append(std::vector<Entry>& entries, Entry entry) {
    if (size_of(entries) >= most_entries) throw std::length_error{"a step has too many operators to record"};
    entries.push_back(std::move(entry));
    return size_of(entries) - 1;
  }

  /// Calls with weights stay apart for longer, as the modules of the others follow from them.
  [[nodiscard]] bool can_join(const Call& shared, const Call& call) const {
    const int beyond = size_of(events.calls) - exact_entries;
    if (shared.count > beyond || shared.stage != call.stage || shared.thread != call.thread) return false;
    if (shared.within != call.within || shared.is_recomputed != call.is_recomputed) return false;
    return beyond > exact_entries || (shared.weight == none && call.weight == none && shared.module == call.module);
  }

  /// Among the last entries of the same call.
  template <class Entry>
  Entry* find_alike(std::vector<Entry>& entries, const Entry& entry) const {
    if (size_of(entries) < exact_entries && events.call(entry.call).count == 1) return nullptr;
    for (auto each = entries.rbegin(); each != entries.rend() && each->call == entry.call; ++each) {
      if (each->name == entry.name) return &*each;
    }
    return nullptr;
  }

  std::unordered_map<std::string, int> lines_;
};

}  // namespace torchtally::detail::profile
