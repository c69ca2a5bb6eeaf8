#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace torchtally::detail::profile {

/// Stands for no module, weight, name or call.
inline constexpr int none = -1;

/// Rows refer to each other by an int, so that there can be `none`.
template <class Rows>
decltype(auto) row(Rows& rows, int index) {
  return rows.at(static_cast<std::size_t>(index));
}

template <class Rows>
int size_of(const Rows& rows) {
  return static_cast<int>(rows.size());
}

/// A model's modules, parents first, and the owners of its weights. Without a model it is empty.
struct ModelTree {
  struct Module {
    std::string path{};
    /// Such as "Linear".
    std::string type{};
    int parent = none;
    /// The first module after it that is not below it.
    int end = 0;
    /// Whether the class is one of LibTorch's or PyTorch's.
    bool is_stock = false;
    bool has_own_weights = false;
    /// An Exported or a module below one. Its calls say themselves that they are its.
    bool is_from_python = false;
  };
  /// A parameter or a buffer. A tied one has several owners.
  struct Weight {
    std::vector<int> owners{};
    bool is_trained = false;
  };

  static constexpr int root = 0;

  std::vector<Module> modules{};
  std::vector<Weight> weights{};

  [[nodiscard]] const Module& at(int module) const { return row(modules, module); }
  [[nodiscard]] bool contains(int ancestor, int module) const {
    return module >= ancestor && module < at(ancestor).end;
  }
  [[nodiscard]] bool is_leaf(int module) const { return at(module).end == module + 1; }
  [[nodiscard]] bool is_weightless_leaf(int module) const { return is_leaf(module) && !at(module).has_own_weights; }

  [[nodiscard]] int common_ancestor(int first, int second) const {
    while (!contains(first, second)) first = at(first).parent;
    return first;
  }

  /// The child of `ancestor` that contains `module`, which must be below it.
  [[nodiscard]] int child_towards(int ancestor, int module) const {
    while (at(module).parent != ancestor) module = at(module).parent;
    return module;
  }

  /// The Exported that a module is part of, or else the module itself.
  [[nodiscard]] int seen_from_outside(int module) const {
    while (module != root && at(module).is_from_python && at(at(module).parent).is_from_python) {
      module = at(module).parent;
    }
    return module;
  }

  [[nodiscard]] int depth(int module) const {
    int levels = 0;
    for (; module != root; module = at(module).parent) ++levels;
    return levels;
  }

  /// As users read it. `use` is the operator of a tied weight's second use, or empty.
  [[nodiscard]] std::string name(int module, std::string_view use = {}) const {
    if (module == none) return "";
    const std::string own = module == root ? "(model)" : at(module).path;
    return use.empty() ? own : own + " (" + std::string{use} + ")";
  }
};

}  // namespace torchtally::detail::profile
