#pragma once

// What happened in one step, as plain lists. torch/detail/profile/ records them, and this folder makes sense of them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/precision.hpp"
#include "torchtally/detail/profile/model_tree.hpp"

namespace torchtally::detail::profile {

enum class Stage : std::uint8_t { forward, backward, optimizer, communication };

/// An operator that the program itself called, or one node of the backward pass.
struct Call {
  int name = none;
  Stage stage = Stage::forward;
  /// 0 is the training thread.
  int thread = 0;
  int micro_batch = 0;
  /// Above 1 in a step of very many calls, where neighbours share an entry.
  int count = 1;
  /// The backward call whose node made this call. Its seconds leave this call's out.
  int within = none;
  /// Whether it is part of a forward pass that is run again there.
  bool is_recomputed = false;

  /// Autograd numbers its nodes in each thread. A forward call made the nodes from `first_node` up to `end_node`. A
  /// backward call ran the node `first_node`, or, if the two are equal, a node that only stores a gradient.
  std::uint64_t node_thread = 0;
  std::uint64_t first_node = 0;
  std::uint64_t end_node = 0;
  bool records_gradients = true;
  /// The size of the gradients that a node gets, which is that of its forward call's results.
  double gradient_bytes = 0;

  /// The first and the last weight among its inputs. What is computed from weights alone counts as those weights.
  int weight = none;
  int last_weight = none;
  bool weight_is_transposed = false;
  bool has_only_weights = false;
  bool updates_a_weight = false;

  /// On the host, since the step began, and without the recorder's own time.
  double start = 0;
  double seconds = 0;

  /// Whether an Exported has told its module, so that nothing needs to be guessed.
  bool is_exact = false;
  /// Its line in Python. A backward call gets that of its forward call from label_modules().
  int line = none;

  /// These are set by label_modules(). `use` is the name of the operator in a tied weight's second use.
  int module = none;
  int use = none;
  /// The forward call that a backward call belongs to.
  int origin = none;
  /// The backward call of the autograd::Function in whose forward() this call ran.
  int function = none;

  [[nodiscard]] double end() const { return start + seconds; }
};

/// An outermost operator that does the work itself, with all that it calls. Views are left out.
struct Kernel {
  int name = none;
  int call = none;
  int count = 1;
  /// On the device, since the step began. Unlike a Call's start, it includes the recorder's own time.
  double start = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  double page_faults = 0;
  /// Of its first result.
  std::int64_t elements = 0;
  Precision precision = Precision::fp32;
  /// The sizes of its first inputs, each followed by `end_of_shape`.
  std::vector<std::int64_t> shapes{};
};

inline constexpr std::int64_t end_of_shape = -1;

/// An operator that makes the host wait for the device.
struct DeviceWait {
  int name = none;
  int call = none;
  int count = 1;
  /// The first kernel that was queued after it.
  int next_kernel = 0;
};

struct StepEvents {
  /// Such as "aten::mm", or "MmBackward0" for a node.
  std::vector<std::string> names{};
  /// Such as "model.py:42: x = self.fc(x)".
  std::vector<std::string> lines{};
  /// In the order in which they began.
  std::vector<Call> calls{};
  std::vector<Kernel> kernels{};
  std::vector<DeviceWait> waits{};
  /// The operators and nodes at every depth, and the time that the recorder took for them.
  std::int64_t observed = 0;
  double recorder_seconds = 0;
  /// The part of that time in the forward and backward passes.
  double recorder_seconds_in_model = 0;

  [[nodiscard]] const std::string& name(int index) const { return row(names, index); }
  [[nodiscard]] const Call& call(int index) const { return row(calls, index); }
};

/// For each call, whether one of its kernels has FLOPs.
inline std::vector<bool> calls_with_products(const StepEvents& events) {
  std::vector<bool> has_a_product(events.calls.size());
  for (const Kernel& kernel : events.kernels) {
    if (kernel.flops > 0) row(has_a_product, kernel.call) = true;
  }
  return has_a_product;
}

/// "mm" for "aten::mm".
inline std::string_view without_namespace(std::string_view name) {
  return name.starts_with("aten::") ? name.substr(std::string_view{"aten::"}.size()) : name;
}

/// Whether a node is that of an autograd::Function, which has code of its own.
inline bool is_a_function(std::string_view node) { return node.starts_with("torch::autograd::CppNode<"); }

/// "my::Gelu" for "torch::autograd::CppNode<my::(anonymous namespace)::Gelu>".
inline std::string function_name(std::string_view node) {
  constexpr std::string_view unnamed = "(anonymous namespace)::";
  const std::size_t first = node.find('<') + 1;
  std::string name{node.substr(first, node.size() - first - 1)};
  for (std::size_t at = name.find(unnamed); at != std::string::npos; at = name.find(unnamed)) {
    name.erase(at, unnamed.size());
  }
  return name;
}

/// Less than this outside operators is only the cost of getting from one to the next.
inline constexpr double least_own_code_seconds = 30e-6;

inline constexpr std::string_view optimizer_label = "(optimizer)";

/// The module of a labelled call, as users read it. Empty if it has none.
inline std::string module_name(const StepEvents& events, const ModelTree& model, int call) {
  if (call == none) return "";
  const Call& made = events.call(call);
  if (made.stage == Stage::optimizer) return std::string{optimizer_label};
  return model.name(made.module, made.use == none ? std::string_view{} : without_namespace(events.name(made.use)));
}

/// The line in Python of a labelled call. Empty if it has none.
inline std::string line_of(const StepEvents& events, int call) {
  return call == none || events.call(call).line == none ? "" : row(events.lines, events.call(call).line);
}

/// Such as "[8x128] [128]".
inline std::string shapes_text(const std::vector<std::int64_t>& shapes) {
  std::string text;
  bool is_open = false;
  for (const std::int64_t size : shapes) {
    if (!is_open) text += text.empty() ? "[" : " [";
    if (size == end_of_shape) {
      text += ']';
    } else {
      text += (is_open ? "x" : "") + std::to_string(size);
    }
    is_open = size != end_of_shape;
  }
  return text;
}

}  // namespace torchtally::detail::profile
