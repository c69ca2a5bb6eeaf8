#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "torchtally/detail/profile/step_events.hpp"
#include "torchtally/torch/detail/flops/flop_counting.hpp"
#include "torchtally/torch/detail/flops/formulas.hpp"

namespace torchtally::detail::profile {

/// What the recorder needs to know of anything that LibTorch tells it about.
struct OperatorKind {
  enum class Role : std::uint8_t {
    worker,     // An operator that does its work itself.
    composite,  // One that only calls others.
    view,       // One that touches no element: a view, or a tensor that is left empty.
    backward,   // The engine's work on one node: the node, its hooks, and the sums of its results.
    node,       // That node itself.
    scope       // Any other stretch that has a name, such as a user's RECORD_FUNCTION.
  };

  std::string text{};
  /// The place of `text` in OperatorKinds::names().
  int name = none;
  Role role = Role::scope;
  /// Whether its result, or the shape of that, must come from the device before the host can go on.
  bool reads_values = false;
  bool writes_first_input = false;
  bool is_pointwise = false;
  const flops::Formula* formula = nullptr;
  /// From register_flop_count(). It comes before the formula.
  std::shared_ptr<const FlopCount> users_count{};
  /// Absent for a node or a scope.
  std::optional<c10::OperatorHandle> handle{};
};

/// Looks each operator up once.
class OperatorKinds {
 public:
  explicit OperatorKinds(c10::Device device) : backend_(c10::computeDispatchKey({}, at::kStrided, device)) {}

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  const OperatorKind& of(const at::RecordFunction& record) {
    const char* name = record.name();
    // The name of an operator is that of its schema, so its address tells the overload.
    if (const auto found = operators_.find(name); found != operators_.end() && found->second.text == name) {
      return found->second;
    }
    if (record.scope() == at::RecordScope::BACKWARD_FUNCTION) return other(name, OperatorKind::Role::node);
    constexpr std::string_view engine = "autograd::engine::evaluate_function: ";
    if (const std::string_view text = name; text.starts_with(engine)) {
      return other(text.substr(engine.size()), OperatorKind::Role::backward);
    }
    const std::optional<c10::OperatorName> full_name = record.operator_name();
    const auto handle = full_name ? c10::Dispatcher::singleton().findSchema(*full_name) : std::nullopt;
    if (!handle) return other(name, OperatorKind::Role::scope);
    return operators_[name] = describe(*handle);
  }

 private:
  /// A program may make up names for its scopes without end.
  static constexpr std::size_t most_names = 4096;

  int number(std::string_view name) {
    const auto [found, is_new] = numbers_.try_emplace(std::string{name}, size_of(names_));
    if (is_new) names_.emplace_back(name);
    return found->second;
  }

  const OperatorKind& other(std::string_view name, OperatorKind::Role role) {
    auto& known = others_[role];
    if (const auto found = known.find(name); found != known.end()) return found->second;
    const std::string text{known.size() < most_names ? name : "(other)"};
    return known.try_emplace(text, OperatorKind{.text = text, .name = number(text), .role = role}).first->second;
  }

  OperatorKind describe(const c10::OperatorHandle& handle) {
    const c10::FunctionSchema& schema = handle.schema();
    OperatorKind kind{.text = schema.name(), .name = number(schema.name()), .role = role_of(handle)};
    kind.handle = handle;
    kind.reads_values = handle.hasTag(at::Tag::data_dependent_output) || handle.hasTag(at::Tag::dynamic_output_shape);
    kind.is_pointwise = handle.hasTag(at::Tag::pointwise);
    const c10::AliasInfo* first = schema.arguments().empty() ? nullptr : schema.arguments().front().alias_info();
    kind.writes_first_input = (first != nullptr && first->isWrite()) || kind.text.ends_with('_');
    for (const flops::Formula& formula : flops::formulas) {
      if (formula.name == without_namespace(kind.text)) kind.formula = &formula;
    }
    kind.users_count = flop_counting().users_count(kind.text);
    if (kind.users_count && kind.role == OperatorKind::Role::composite) kind.role = OperatorKind::Role::worker;
    return kind;
  }

  [[nodiscard]] OperatorKind::Role role_of(const c10::OperatorHandle& handle) const {
    const auto has = [&](c10::DispatchKey key) { return handle.hasKernelForDispatchKey(key); };
    if (has(c10::DispatchKey::CompositeImplicitAutograd) && !has(backend_)) return OperatorKind::Role::composite;
    const auto is_alias = [](const c10::Argument& result) {
      return result.alias_info() != nullptr && !result.alias_info()->isWrite();
    };
    const std::string_view name = handle.schema().name();
    const bool is_view = std::ranges::any_of(handle.schema().returns(), is_alias) ||
                         handle.hasTag(at::Tag::inplace_view) || name == "aten::_unsafe_view" ||
                         name.starts_with("aten::empty") || name.starts_with("aten::new_empty") ||
                         name.starts_with("aten::unsafe_split") || name.starts_with("profiler::");
    return is_view ? OperatorKind::Role::view : OperatorKind::Role::worker;
  }

  c10::DispatchKey backend_;
  std::vector<std::string> names_;
  std::map<std::string, int> numbers_;
  std::unordered_map<const char*, OperatorKind> operators_;
  std::map<OperatorKind::Role, std::map<std::string, OperatorKind, std::less<>>> others_;
};

}  // namespace torchtally::detail::profile
