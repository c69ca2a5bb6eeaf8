#pragma once

#include <algorithm>
#include <cctype>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

/// "maxpool2d", both for the class MaxPool2d and for aten::max_pool2d.
inline std::string likeness(std::string_view name) {
  std::string letters;
  for (const char letter : without_namespace(name)) {
    if (letter != '_') letters += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (letters == "nativedropout" || letters == "featuredropout" || letters == "dropout2d" || letters == "dropout3d")
    return "dropout";
  return letters == "bcewithlogitsloss" ? "binarycrossentropywithlogits" : letters;
}

/// Finds the module of each call of a forward pass. LibTorch's modules have no hooks, so it goes by three signs: the
/// weights that a call uses, the class of a module without weights, and the calls before and after it.
/// The calls of an Exported come with their modules. To the others, an Exported is one layer.
class ForwardLabels {
 public:
  ForwardLabels(StepEvents& events, const ModelTree& model)
      : events_(&events), model_(&model), has_a_product_(calls_with_products(events)) {
    for (int module = 0; module < size_of(model.modules); ++module) {
      const ModelTree::Module& each = model.at(module);
      if (model.is_weightless_leaf(module) && !each.is_from_python) weightless_[likeness(each.type)].push_back(module);
      const bool is_a_landmark = each.is_from_python ? model.seen_from_outside(module) == module : each.has_own_weights;
      owners_before_.push_back(owners_before_.back() + (is_a_landmark ? 1 : 0));
    }
    for (const std::string& name : events.names) namesakes_.push_back(namesakes_of(name));
  }

  /// `pass` has the calls of one thread, from one backward pass to the next.
  void label(const std::vector<int>& pass) {
    uses_.assign(model_->modules.size(), 0);
    label_by_weights(pass);
    for_each_gap(pass, [this](const Gap& gap) { label_by_class(gap, &ForwardLabels::is_registered_in); });
    for_each_gap(pass, [this](const Gap& gap) { label_by_class(gap, &ForwardLabels::is_in_reach_of); });
    for_each_gap(pass, [this](const Gap& gap) {
      const int module = module_around(gap);
      for (const int index : gap.calls) call(index).module = module;
    });
  }

 private:
  /// Calls without a label, and the modules of their labelled neighbours. Either may be `none`.
  struct Gap {
    std::vector<int> calls{};
    int before = none;
    int after = none;
  };
  struct FirstUse {
    int name;
    bool is_transposed;
    bool owner_was_left = false;
  };

  [[nodiscard]] Call& call(int index) const { return row(events_->calls, index); }
  [[nodiscard]] int parent_of(int module) const { return std::max(model_->at(module).parent, ModelTree::root); }
  /// Whether all its calls are known already. LibTorch's own layers call nothing between two uses of their weights.
  [[nodiscard]] bool is_closed(int module) const {
    return model_->at(module).is_from_python || (model_->is_leaf(module) && model_->at(module).is_stock);
  }

  [[nodiscard]] const std::vector<int>* namesakes_of(std::string_view name) const {
    const std::string wanted = likeness(name);
    const std::vector<int>* longest = nullptr;
    for (const auto& [type, modules] : weightless_) {
      if (!type.empty() && wanted.starts_with(type)) longest = &modules;
    }
    return longest;
  }

  void label_by_weights(const std::vector<int>& pass) {
    std::map<std::pair<int, int>, FirstUse> first_uses;  // By weight and owner.
    std::vector<std::pair<int, int>> open_uses;
    const Call* previous = nullptr;
    for (const int index : pass) {
      Call& current = call(index);
      if (current.weight == none) continue;
      if (!current.is_exact) current.module = owner_of(current, previous);
      previous = &current;
      std::erase_if(open_uses, [&](const std::pair<int, int>& use) {
        first_uses.at(use).owner_was_left = !model_->contains(use.second, current.module);
        return first_uses.at(use).owner_was_left;
      });
      if (current.has_only_weights) continue;
      const std::pair key{current.weight, current.module};
      const auto [first, is_new] = first_uses.try_emplace(key, FirstUse{current.name, current.weight_is_transposed});
      if (is_new) open_uses.push_back(key);
      const FirstUse& use = first->second;
      const bool is_alike = use.name == current.name && use.is_transposed == current.weight_is_transposed;
      if (use.owner_was_left && !is_alike && !current.is_exact) current.use = current.name;
    }
  }

  [[nodiscard]] int owner_of(const Call& user, const Call* previous) const {
    const std::vector<int>& others = row(model_->weights, user.last_weight).owners;
    std::vector<int> owners = row(model_->weights, user.weight).owners;
    const auto keep_if_any = [&](const auto& fits) {
      if (std::ranges::any_of(owners, fits)) std::erase_if(owners, [&](int owner) { return !fits(owner); });
    };
    if (owners.size() > 1) {
      const bool looks_up = events_->name(user.name).starts_with("aten::embedding");
      keep_if_any([&](int owner) { return std::ranges::count(others, owner) > 0; });
      keep_if_any([&](int owner) { return model_->at(owner).type.starts_with("Embedding") == looks_up; });
      if (previous != nullptr && previous->has_only_weights) {
        keep_if_any([&](int owner) { return owner == previous->module; });
      }
      if (previous != nullptr) keep_if_any([&](int owner) { return owner > previous->module; });
    }
    const int owner = owners.front();
    return std::ranges::count(others, owner) > 0 ? owner : model_->common_ancestor(owner, others.front());
  }

  template <class Visit>
  void for_each_gap(const std::vector<int>& pass, const Visit& visit) const {
    Gap gap;
    for (const int index : pass) {
      const Call& current = call(index);
      if (current.module == none) {
        gap.calls.push_back(index);
        continue;
      }
      // Whoever borrows a tied weight is not its owner.
      gap.after = model_->seen_from_outside(current.use == none ? current.module : parent_of(current.module));
      if (!gap.calls.empty()) visit(gap);
      gap = {.before = gap.after};
    }
    if (!gap.calls.empty()) visit(gap);
  }

  void label_by_class(const Gap& gap, bool (ForwardLabels::*fits)(const Gap&, int) const) {
    for (const int index : gap.calls) {
      const std::vector<int>* namesakes = row(namesakes_, call(index).name);
      if (namesakes == nullptr) continue;
      int best = none;
      for (const int module : *namesakes) {
        if ((this->*fits)(gap, module) && (best == none || rank(gap, module) < rank(gap, best))) best = module;
      }
      call(index).module = best;
      if (best != none) ++row(uses_, best);
    }
  }

  /// The nearest comes first, and siblings take turns.
  [[nodiscard]] std::pair<int, int> rank(const Gap& gap, int module) const {
    const int shared = gap.before == none ? ModelTree::root : model_->common_ancestor(module, gap.before);
    return {-model_->depth(shared), row(uses_, module)};
  }

  /// Whether the module was registered between the gap's ends, and right beside one of them.
  [[nodiscard]] bool is_registered_in(const Gap& gap, int module) const {
    const int after = gap.after == none ? size_of(model_->modules) : gap.after;
    if (module <= gap.before || module >= after) return false;
    const auto owners_between = [&](int first, int last) {
      return row(owners_before_, last) - row(owners_before_, first + 1);
    };
    return owners_between(gap.before, module) == 0 || owners_between(module, after) == 0;
  }

  /// Whether the module's parent may be running during the gap.
  [[nodiscard]] bool is_in_reach_of(const Gap& gap, int module) const {
    const int parent = parent_of(module);
    const auto holds = [&](int end) { return end != none && model_->contains(parent, end); };
    return model_->contains(common_ancestor(gap), parent) && (holds(gap.before) || holds(gap.after));
  }

  [[nodiscard]] int common_ancestor(const Gap& gap) const {
    if (gap.before == none || gap.after == none) return ModelTree::root;
    return model_->common_ancestor(gap.before, gap.after);
  }

  [[nodiscard]] int module_around(const Gap& gap) const {
    const int ancestor = common_ancestor(gap);
    if (const int child = unseen_child(gap, ancestor); child != none) return child;
    if (is_closed(ancestor)) return runner_of(parent_of(ancestor));
    if (gap.before == none || gap.after == none) return ancestor;
    if (!is_container(ancestor)) return ancestor;
    for (const int end : {gap.before, gap.after}) {
      const int child = end == ancestor ? none : model_->child_towards(ancestor, end);
      if (child != none && !is_closed(child)) return child;
    }
    return runner_of(ancestor);
  }

  /// A child without weights of a class that no operator is named after, if it is the only one registered in the gap.
  /// Products are more likely the parent's own, as attention is beside a child that rotates its keys.
  [[nodiscard]] int unseen_child(const Gap& gap, int parent) const {
    const bool runs_in_order = model_->at(parent).type == "Sequential";
    const auto has_a_product = [&](int index) { return row(has_a_product_, index); };
    if (!runs_in_order && (gap.after == none || std::ranges::any_of(gap.calls, has_a_product))) return none;
    int found = none;
    for (int child = parent + 1; child < model_->at(parent).end; child = model_->at(child).end) {
      const bool is_opaque = !model_->at(child).is_stock || model_->at(child).type == "Functional";
      if (!is_opaque || !model_->is_weightless_leaf(child) || row(uses_, child) > 0) continue;
      if (model_->at(child).is_from_python || !is_registered_in(gap, child)) continue;
      if (found != none) return none;
      found = child;
    }
    return found;
  }

  [[nodiscard]] bool is_container(int module) const {
    const std::string& type = model_->at(module).type;
    // A plain torch::nn::Module with numbered children serves as a list.
    const bool is_numbered = !model_->is_leaf(module) && model_->at(module + 1).path.ends_with(".0");
    return (type == "Module" && is_numbered) || type == "Sequential" || type == "ModuleList" || type == "ModuleDict";
  }

  /// A container has no code of its own.
  [[nodiscard]] int runner_of(int module) const {
    while (module != ModelTree::root && is_container(module)) module = parent_of(module);
    return module;
  }

  StepEvents* events_;
  const ModelTree* model_;
  std::map<std::string, std::vector<int>> weightless_;  // By the likeness of their class.
  std::vector<const std::vector<int>*> namesakes_;      // For each name of an operator.
  std::vector<int> owners_before_{0};                   // How many modules before each one have weights.
  std::vector<bool> has_a_product_;                     // For each call.
  std::vector<int> uses_;                               // How often each module was matched by class, in this pass.
};

}  // namespace torchtally::detail::profile
