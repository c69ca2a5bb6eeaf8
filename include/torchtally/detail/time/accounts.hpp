#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/ledger.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/detail/time/pulse.hpp"

namespace torchtally::detail {

/// Something that time is booked to: a phase, a part of a step, a callback or a kind of named work.
using Account = std::size_t;

/// The seconds of a run, by account. What is added to a part, a callback or named work is also added to its parent.
class Accounts {
 public:
  /// Between two steps.
  static constexpr Account gap = phase_names.size() + step_part_names.size();
  /// The parent of all named work.
  static constexpr Account all_work = gap + 1;

  Accounts() {
    for (const std::string_view phase : phase_names) open(phase, entries_.size());
    for (const std::string_view part : step_part_names) open(part, of(Phase::step));
    open("data", gap);
    open("", all_work);
  }

  static constexpr Account of(Phase phase) { return static_cast<Account>(phase); }
  static constexpr Account of(StepPart part) { return phase_names.size() + static_cast<Account>(part); }
  Account of(std::string_view work) {
    if (work.empty()) fail("Run", "time() needs a name that is not empty");
    for (Account phase = 0; phase < phase_names.size(); ++phase) {
      if (phase_names.at(phase) == work) return phase;
    }
    return find_or_open(work, all_work);
  }
  Account of_callback(std::string_view name) { return find_or_open(name, of(Phase::callbacks)); }

  void add(Account account, double seconds) {
    Entry& entry = entries_[account];
    entry.seconds += seconds;
    if (entry.parent != account) entries_[entry.parent].seconds += seconds;
  }

  /// The gap since the last step is `other` until another step shows that it was a wait for data.
  void book_gap_as_data() { add(of(Phase::data), std::exchange(entries_[gap].seconds, 0)); }

  /// The times of the run that this one continues.
  void restore(const TimeLedger& ledger, const SecondsByName& step_parts, const SecondsByName& callback_times) {
    for (Entry& entry : entries_) entry.seconds = 0;
    for (const auto& [part, seconds] : step_parts) entries_[find_or_open(part, of(Phase::step))].seconds = seconds;
    for (const auto& [name, seconds] : callback_times) entries_[of_callback(name)].seconds = seconds;
    for (Account phase = 0; phase < phase_names.size(); ++phase) add(phase, ledger.*phase_members.at(phase));
    for (const auto& [work, seconds] : ledger.named) add(of(work), seconds);
  }

  [[nodiscard]] double seconds(Account account) const { return entries_[account].seconds; }
  [[nodiscard]] bool is_work(Account account) const { return entries_[account].parent == all_work; }
  [[nodiscard]] double working() const {
    return seconds(of(Phase::data)) + seconds(of(Phase::step)) + seconds(all_work);
  }
  [[nodiscard]] double total() const {
    double sum = seconds(gap) + seconds(all_work);
    for (Account phase = 0; phase < phase_names.size(); ++phase) sum += seconds(phase);
    return sum;
  }

  /// A stretch of an account, without its step and times.
  [[nodiscard]] Span span(Account account) const {
    const Entry& entry = entries_[account];
    if (account == gap) return {.phase = Phase::data};
    if (entry.parent == account) return {.phase = static_cast<Phase>(account)};
    if (entry.parent == all_work) return {.name = entry.name};
    return {.phase = static_cast<Phase>(entry.parent), .name = entry.name};
  }

  [[nodiscard]] TimeLedger ledger() const {
    TimeLedger result;
    for (Account phase = 0; phase < phase_names.size(); ++phase) result.*phase_members.at(phase) = seconds(phase);
    result.other += seconds(gap);
    for (Account account = all_work + 1; account < entries_.size(); ++account) {
      if (is_work(account)) result.named[entries_[account].name] = seconds(account);
    }
    return result;
  }

  /// Only the parts that took any time.
  [[nodiscard]] SecondsByName parts_of(Phase phase) const {
    SecondsByName parts;
    for (Account account = phase_names.size(); account < entries_.size(); ++account) {
      const Entry& entry = entries_[account];
      if (entry.parent == of(phase) && entry.seconds > 0) parts[entry.name] = entry.seconds;
    }
    return parts;
  }

  [[nodiscard]] const std::shared_ptr<Pulse>& pulse() const { return pulse_; }

 private:
  struct Entry {
    std::string name;
    Account parent;
    double seconds;
  };

  Account find_or_open(std::string_view name, Account parent) {
    for (Account account = phase_names.size(); account < entries_.size(); ++account) {
      if (entries_[account].parent == parent && entries_[account].name == name) return account;
    }
    return open(name, parent);
  }

  Account open(std::string_view name, Account parent) {
    const bool is_part = parent < phase_names.size() && parent != entries_.size();
    pulse_->add_account((is_part ? entries_[parent].name + '.' : std::string{}).append(name));
    entries_.push_back({std::string{name}, parent, 0});
    return entries_.size() - 1;
  }

  std::vector<Entry> entries_;
  std::shared_ptr<Pulse> pulse_ = std::make_shared<Pulse>();
};

}  // namespace torchtally::detail
