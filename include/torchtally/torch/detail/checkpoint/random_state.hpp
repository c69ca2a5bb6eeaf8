#pragma once

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

/// The state of LibTorch's default generators: the CPU's, and that of a device which has one of its own.
class RandomState {
 public:
  /// By device type, so that a run may continue on another GPU.
  using States = std::map<std::string, at::Tensor>;

  explicit RandomState(c10::Device device = at::kCPU, States states = {})
      : device_(device), states_(std::move(states)) {}

  static RandomState now(c10::Device device = at::kCPU) {
    RandomState state{device};
    state.for_each_generator(
        [&](const std::string& name, const at::Generator& generator) { state.states_[name] = generator.get_state(); });
    return state;
  }

  void restore() const {
    for_each_generator([this](const std::string& name, at::Generator& generator) {
      if (const auto found = states_.find(name); found != states_.end()) generator.set_state(found->second);
    });
  }

  [[nodiscard]] const States& states() const { return states_; }

  /// In hexadecimal; empty for no state.
  [[nodiscard]] std::string cpu_as_text() const {
    if (!states_.contains("cpu")) return {};
    const at::Tensor& state = states_.at("cpu");
    const auto* bytes = state.const_data_ptr<std::uint8_t>();
    return fmt::format("{:02x}", fmt::join(bytes, bytes + state.numel(), ""));
  }

  static RandomState cpu_from_text(const std::string& text) {
    if (text.empty()) return RandomState{};
    const at::Tensor state = at::empty({std::ssize(text) / 2}, at::kByte);
    for (std::size_t i = 0; i < state.nbytes(); ++i) {
      const char* digits = &text[2 * i];
      if (std::from_chars(digits, digits + 2, state.mutable_data_ptr<std::uint8_t>()[i], 16).ptr != digits + 2) {
        fail("Checkpoints", "the random state is not hexadecimal");
      }
    }
    return RandomState{at::kCPU, {{"cpu", state}}};
  }

 private:
  template <class Visitor>
  void for_each_generator(const Visitor& visit) const {
    const auto visit_on = [&](c10::Device device) {
      at::Generator generator = at::globalContext().defaultGenerator(device);
      const std::scoped_lock lock{generator.mutex()};
      visit(c10::DeviceTypeName(device.type(), /*lower_case=*/true), generator);
    };
    visit_on(at::kCPU);
    if (device_.is_cuda() || device_.is_mps() || device_.is_xpu()) visit_on(device_);
  }

  c10::Device device_;
  States states_;
};

}  // namespace torchtally::detail
