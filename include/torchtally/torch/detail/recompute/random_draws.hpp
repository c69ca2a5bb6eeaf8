#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace torchtally::detail::recomputation {

inline at::Tensor state_of(at::Generator generator) {
  const std::scoped_lock lock{generator.mutex()};
  return generator.get_state();
}

inline void set_state_of(at::Generator generator, const at::Tensor& state) {
  const std::scoped_lock lock{generator.mutex()};
  generator.set_state(state);
}

/// The generators that a run has used, with their states before and after it. Any other generator is left alone, as
/// another thread may be making data from it. For the CPU's default generator, see DrawTape.
class RandomDraws {
 public:
  /// Call it before the generator is used.
  void keep(const at::Generator& generator) { entry_for(generator); }

  /// For an accelerator that the run works on. A kernel may draw there without any operator.
  void keep_default_of(c10::Device device) {
    if (has_a_generator(device)) keep(at::globalContext().defaultGenerator(device));
  }

  /// An operator is about to draw from the device's default generator.
  void note_draw_on(c10::Device device) {
    if (device.is_cpu() || has_a_generator(device)) {
      entry_for(at::globalContext().defaultGenerator(device)).is_checked = true;
    }
  }

  /// At the end of the run.
  void finish() {
    for (Entry& entry : entries_) entry.after = state_of(entry.generator);
    std::erase_if(entries_, [](const Entry& entry) { return entry.after.equal(entry.before); });
  }

  /// Gives the generators their earlier states. `present`, if given, keeps those that they have now.
  void rewind(RandomDraws* present = nullptr) const {
    for (const Entry& entry : entries_) {
      if (present != nullptr) present->keep(entry.generator);
      set_state_of(entry.generator, entry.before);
    }
  }

  /// After a second run: whether it has taken as many numbers from the default generators as the first.
  [[nodiscard]] bool were_repeated() const {
    return std::ranges::all_of(
        entries_, [](const Entry& entry) { return !entry.is_checked || state_of(entry.generator).equal(entry.after); });
  }

 private:
  struct Entry {
    at::Generator generator;
    at::Tensor before;
    at::Tensor after{};
    bool is_checked = false;
  };

  static bool has_a_generator(c10::Device device) { return device.is_cuda() || device.is_mps() || device.is_xpu(); }

  Entry& entry_for(const at::Generator& generator) {
    const auto found = std::ranges::find(entries_, generator, &Entry::generator);
    return found != entries_.end() ? *found : entries_.emplace_back(Entry{generator, state_of(generator)});
  }

  std::vector<Entry> entries_;
};

}  // namespace torchtally::detail::recomputation
