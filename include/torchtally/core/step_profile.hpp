#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace torchtally {

/// What tt::Profile saw inside the steps of this process. Unless a field says otherwise, its figure is for the whole
/// run: that of a typical step, times TrainOutput::global_step. docs/profile.md explains the rows.
///
/// A module goes by its dotted name, and the model itself by "(model)". The name is empty where no module is known.
/// A `line` is a place in the Python source of an Exported, such as "model.py:42: x = self.fc(x)". It is empty for
/// other models. It is text from the model's file, so print it through printable().
struct StepProfile {
  /// A part of the working time.
  struct Share {
    std::string name{};  ///< What the time went to, such as "products_at_peak" or "page_faults".
    double seconds = 0;  ///< The time of this part.
    double share = 0;    ///< Its fraction of the working time, from 0 to 1.

    bool operator==(const Share&) const = default;  ///< Compares every field.
  };

  /// All calls of one operator, with what it calls in turn.
  struct Operator {
    std::string name{};    ///< The operator's name, such as "aten::mm".
    std::string module{};  ///< The module that spends the most time in the operator, or "(optimizer)".
    double calls = 0;      ///< How often the operator is called.
    double seconds = 0;    ///< The time of these calls.
    double flops = 0;      ///< Their FLOPs. Only products have FLOPs, as for MFU.
    double bytes = 0;      ///< The size of their inputs and results.
    /// Their time beyond what the device's peak rate and bandwidth allow. Absent if those two are not known.
    std::optional<double> seconds_lost{};
    /// The shapes of its inputs in the calls that took longest, such as "[1024x128] [128x512]". At most three.
    std::vector<std::string> shapes{};
    std::string line{};  ///< The line on which `module` spends the most time in the operator.

    bool operator==(const Operator&) const = default;  ///< Compares every field.
  };

  /// The operators of one module. The operators of its children are in the children's rows.
  struct Module {
    std::string name{};  ///< The dotted name. A tied weight's second use has its own row, such as "wte (linear)".
    std::string type{};  ///< The module's class, such as "Linear".
    int depth = 0;       ///< 0 for the model. A row's parent is the nearest row above it with a lower depth.
    double forward_seconds = 0;   ///< The module's time in the forward pass.
    double backward_seconds = 0;  ///< The module's time in the backward pass.
    double flops = 0;             ///< The FLOPs of the module's products.

    bool operator==(const Module&) const = default;  ///< Compares every field.
  };

  /// Tensors that were alive when a step held the most.
  struct Memory {
    std::string name{};           ///< What the tensors are, such as "weights" or "aten::gelu in blocks.0.mlp".
    std::string operator_name{};  ///< The operator that made them. Empty for tensors from before the step.
    std::string module{};         ///< The module that made them. Empty for tensors from before the step.
    double gib = 0;               ///< The memory that they held.

    bool operator==(const Memory&) const = default;  ///< Compares every field.
  };

  /// An operator that makes the host wait for an accelerator. On a CPU, it is an operator that would do so.
  struct Wait {
    std::string name{};    ///< The operator's name, such as "aten::item".
    std::string module{};  ///< The module that calls the operator.
    double calls = 0;      ///< Its calls in one step.
    std::string line{};    ///< The line that calls the operator.

    bool operator==(const Wait&) const = default;  ///< Compares every field.
  };

  /// Work of a kind that is often avoidable. diagnose() turns the costly ones into findings.
  struct Pattern {
    std::string name{};           ///< The kind of work, such as "copies" or "unfused_attention".
    std::string operator_name{};  ///< The operator that has the largest part in this work.
    std::string module{};         ///< The module that has the largest part in this work.
    double calls = 0;             ///< The operator calls that the work takes in one step.
    double seconds = 0;           ///< The time that the work takes.
    double gain_seconds = 0;      ///< How much of that time a fix should save.
    std::string line{};           ///< The line on which that operator, in that module, has the largest part.

    bool operator==(const Pattern&) const = default;  ///< Compares every field.
  };

  /// A moment of the step at which tensors hold the most, for some size of batch.
  struct Peak {
    std::string name{};         ///< The operator that runs at that moment.
    double fixed_gib = 0;       ///< The memory that does not depend on the size of the micro-batch.
    double gib_per_sample = 0;  ///< The memory that each sample of the micro-batch adds.

    bool operator==(const Peak&) const = default;  ///< Compares every field.
  };

  /// The split of the working time, in a fixed order. The shares add up to 1, and the first share is the MFU.
  std::vector<Share> waterfall{};
  std::vector<Operator> operators{};     ///< The operators, sorted by the time that they lose, the most first.
  std::vector<Module> modules{};         ///< The modules in the model's order, parents first. Empty without a model.
  std::vector<Memory> memory_at_peak{};  ///< What held the tensors' peak memory, the largest first. They add up to it.
  std::vector<Wait> device_waits{};      ///< The operators that wait for the device, the most calls first.
  std::vector<Pattern> patterns{};       ///< The avoidable work, the largest gain first.
  std::vector<Peak> peaks{};             ///< The moments from which tensor_peak_gib() predicts.

  /// Predicts the most GiB that tensors hold, with `samples` in each micro-batch. The process needs more than its
  /// tensors. Absent if the steps gave no count of samples. Throws an InputError if `samples` is below 1.
  [[nodiscard]] std::optional<double> tensor_peak_gib(std::int64_t samples) const;

  bool operator==(const StepProfile&) const = default;  ///< Compares every field.
};

/// Makes a JSON object with the same lists. `operator_name` is spelt "operator", and absent figures are left out.
void to_json(nlohmann::json& json, const StepProfile& profile);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/step_profile.ipp"
#endif
