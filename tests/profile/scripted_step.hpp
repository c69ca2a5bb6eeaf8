#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/profile/labels.hpp"

namespace scripted {

using namespace torchtally::detail::profile;  // NOLINT(google-build-using-namespace)

/// A model and one step of it, written by hand.
struct Step {
  ModelTree model;
  StepEvents events;
  std::uint64_t next_node = 0;
  double now = 0;

  explicit Step(const std::string& type = "Net") { model.modules.push_back({.type = type, .end = 1}); }

  /// Modules are added in the model's order. A type that begins with "nn." is LibTorch's own, and one that begins with
  /// "py." is from Python.
  int module(const std::string& path, const std::string& type) {
    const std::string above = path.substr(0, path.rfind('.') == std::string::npos ? 0 : path.rfind('.'));
    const bool is_stock = type.starts_with("nn.");
    const bool is_from_python = type.starts_with("py.");
    const int index = size_of(model.modules);
    model.modules.push_back(
        {path, is_stock || is_from_python ? type.substr(3) : type, find(above), index + 1, is_stock});
    model.modules.back().is_from_python = is_from_python;
    for (int each = find(above); each != none; each = model.at(each).parent) row(model.modules, each).end = index + 1;
    return index;
  }

  int weight_of(const std::vector<int>& owners) {
    for (const int owner : owners) row(model.modules, owner).has_own_weights = true;
    model.weights.push_back({owners, true});
    return size_of(model.weights) - 1;
  }

  /// Gives its one weight.
  int layer(const std::string& path, const std::string& type = "nn.Linear") { return weight_of({module(path, type)}); }

  /// A forward call that makes one node.
  int forward(std::string_view name, int weight = none) {
    const int index = add({.name = number(name), .first_node = next_node, .end_node = next_node + 1});
    row(events.calls, index).weight = row(events.calls, index).last_weight = weight;
    ++next_node;
    return index;
  }

  /// A forward call that an Exported makes.
  int from_python(std::string_view name, const std::string& path, const std::string& line, int weight = none) {
    const int index = forward(name, weight);
    if (std::ranges::count(events.lines, line) == 0) events.lines.push_back(line);
    Call& call = row(events.calls, index);
    call.is_exact = true;
    call.module = find(path);
    call.line = static_cast<int>(std::ranges::find(events.lines, line) - events.lines.begin());
    return index;
  }

  int backward_of(int call) {
    const std::uint64_t node = events.call(call).first_node;
    return add({.name = number("Backward"), .stage = Stage::backward, .first_node = node, .end_node = node + 1});
  }

  int update(std::string_view name, Stage stage = Stage::optimizer) {
    return add({.name = number(name), .stage = stage, .first_node = next_node, .end_node = next_node});
  }

  /// The last call runs a kernel.
  void kernel(std::string_view name, Kernel work) {
    work.name = number(name);
    work.call = size_of(events.calls) - 1;
    events.calls.back().seconds += work.seconds;
    now += work.seconds;
    events.kernels.push_back(work);
  }

  std::vector<std::string> labels() {
    label_modules(events, model);
    std::vector<std::string> names;
    names.reserve(events.calls.size());
    for (int call = 0; call < size_of(events.calls); ++call) names.push_back(module_name(events, model, call));
    return names;
  }

  int number(std::string_view name) {
    const auto found = std::ranges::find(events.names, name);
    if (found != events.names.end()) return static_cast<int>(found - events.names.begin());
    events.names.emplace_back(name);
    return size_of(events.names) - 1;
  }

 private:
  [[nodiscard]] int find(const std::string& path) const {
    return static_cast<int>(std::ranges::find(model.modules, path, &ModelTree::Module::path) - model.modules.begin());
  }

  int add(Call call) {
    call.start = now;
    events.calls.push_back(call);
    return size_of(events.calls) - 1;
  }
};

}  // namespace scripted
