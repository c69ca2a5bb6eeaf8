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
    /// Such as "products_at_peak" or "page_faults".
    std::string name{};
    double seconds = 0;
    /// Of the working time, from 0 to 1.
    double share = 0;

    bool operator==(const Share&) const = default;
  };

  /// All calls of one operator, with what it calls in turn.
  struct Operator {
    /// Such as "aten::mm".
    std::string name{};
    /// The module that spends the most time in it, or "(optimizer)".
    std::string module{};
    double calls = 0;
    double seconds = 0;
    /// Only products have FLOPs, as for MFU.
    double flops = 0;
    /// The size of its inputs and results.
    double bytes = 0;
    /// Its time beyond what the device's peak and bandwidth allow. Absent if those are not known.
    std::optional<double> seconds_lost{};
    /// The shapes of its inputs in the calls that took longest, such as "[1024x128] [128x512]". At most three.
    std::vector<std::string> shapes{};
    /// The line on which `module` spends the most time in it.
    std::string line{};

    bool operator==(const Operator&) const = default;
  };

  /// A module's own operators. Those of its children are in their rows.
  struct Module {
    /// A second use of a tied weight has a row of its own, such as "wte (linear)".
    std::string name{};
    /// Its class, such as "Linear".
    std::string type{};
    /// 0 for the model. A row's parent is the nearest row above it with a lower depth.
    int depth = 0;
    double forward_seconds = 0;
    double backward_seconds = 0;
    double flops = 0;

    bool operator==(const Module&) const = default;
  };

  /// Tensors that were alive when a step held the most.
  struct Memory {
    /// What they are, such as "weights", or "aten::gelu in blocks.0.mlp".
    std::string name{};
    /// The operator and the module that made them. Empty for tensors from before the step.
    std::string operator_name{};
    std::string module{};
    double gib = 0;

    bool operator==(const Memory&) const = default;
  };

  /// An operator that makes the host wait for an accelerator. On a CPU, one that would.
  struct Wait {
    /// Such as "aten::item".
    std::string name{};
    std::string module{};
    /// In one step.
    double calls = 0;
    std::string line{};

    bool operator==(const Wait&) const = default;
  };

  /// Work of a kind that is often avoidable. diagnose() turns the costly ones into findings.
  struct Pattern {
    /// Such as "copies" or "unfused_attention".
    std::string name{};
    /// The operator and the module that have the largest part in it.
    std::string operator_name{};
    std::string module{};
    /// The operator calls that it takes in one step.
    double calls = 0;
    /// What it takes, and how much of that its fix should save.
    double seconds = 0;
    double gain_seconds = 0;
    /// The line that has the largest part, among those of that operator in that module.
    std::string line{};

    bool operator==(const Pattern&) const = default;
  };

  /// A moment of the step at which tensors hold the most, for some size of batch.
  struct Peak {
    /// The operator that runs then.
    std::string name{};
    double fixed_gib = 0;
    double gib_per_sample = 0;

    bool operator==(const Peak&) const = default;
  };

  /// From the device's peak down to this run, in a fixed order. The shares add up to 1, and the first is the MFU.
  std::vector<Share> waterfall{};
  /// The most time lost first.
  std::vector<Operator> operators{};
  /// In the model's order, parents first. Empty without a model.
  std::vector<Module> modules{};
  /// The largest first. The rows add up to the peak of tensors.
  std::vector<Memory> memory_at_peak{};
  /// The most calls first.
  std::vector<Wait> device_waits{};
  /// The largest gain first.
  std::vector<Pattern> patterns{};
  /// What tensor_peak_gib() predicts from.
  std::vector<Peak> peaks{};

  /// Predicts the most GiB that tensors hold, with `samples` in each micro-batch. The process needs more than its
  /// tensors. Absent if the steps gave no count of samples. Throws an InputError if `samples` is below 1.
  [[nodiscard]] std::optional<double> tensor_peak_gib(std::int64_t samples) const;

  bool operator==(const StepProfile&) const = default;
};

/// An object with the same lists. `operator_name` is spelt "operator", and absent figures are left out.
void to_json(nlohmann::json& json, const StepProfile& profile);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/step_profile.ipp"
#endif
