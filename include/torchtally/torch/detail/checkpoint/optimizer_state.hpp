#pragma once

#include <torch/optim.h>

#include <cstddef>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_groups.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_options.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_tensors.hpp"
#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"
#include "torchtally/torch/detail/checkpoint/tensor_form.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

/// One optimizer in a checkpoint. It remembers how the program built the optimizer, and so can tell what training has
/// changed, which is restored, from what the program now does otherwise, which is refused or warned of.
class OptimizerState {
 public:
  using Warn = std::function<void(const std::string&)>;
  using Names = OptimizerGroups::Names;

  OptimizerState(std::string name, std::function<torch::optim::Optimizer&()> optimizer, Warn warn)
      : name_(std::move(name)), optimizer_(std::move(optimizer)), warn_(std::move(warn)) {}

  [[nodiscard]] torch::optim::Optimizer& optimizer() const { return optimizer_(); }

  /// Only the first call counts.
  void note_start(const KnownTensors& known) {
    if (!built_options_.is_null()) return;
    const OptimizerGroups groups{optimizer(), known};
    built_type_ = type();
    built_groups_ = groups.names;
    note_forms(groups);
    built_options_ = present_options();
  }

  /// After on_train_begin, which may add groups in each process.
  void note_begun(const KnownTensors& known) {
    const OptimizerGroups groups{optimizer(), known};
    if (groups.names != built_groups_) begun_groups_ = groups.names;
    note_forms(groups);
  }

  /// Whether on_train_begin made groups, and so has to run before load(), or it would add them a second time.
  [[nodiscard]] bool waits_for_the_hooks(const SavedCheckpoint& saved) const {
    return member_of(member_of(member_of(saved.state(), "optimizers"), name_), "regrouped").contains("at_begin");
  }

  /// Whether a rate is no longer what it was built with, at the run's start.
  [[nodiscard]] bool has_changed_its_rate() const {
    return optimizer_options::rates_differ(built_options_, present_options());
  }

  /// The tensors are the optimizer's own, not copies.
  void save(CheckpointContent& content, const KnownTensors& known) {
    note_start(known);
    TensorsByName& tensors = content.files[name_];
    const OptimizerGroups groups{optimizer(), known};
    nlohmann::json& json = content.state["optimizers"][name_];
    json = {{"type", type()}, {"groups", nlohmann::json::array()}, {"built_options", built_options_}};
    const nlohmann::json options = optimizer_options::describe_all(optimizer(), tensors);
    const Names sorted = OptimizerGroups::sorted(groups.names);
    for (std::size_t group = 0; group < sorted.size(); ++group) {
      json["groups"].push_back({{"parameters", sorted[group]}, {"options", options[group]}});
    }
    if (groups.names != built_groups_) json["regrouped"] = {{"from", built_groups_}, {"to", groups.names}};
    if (json.contains("regrouped") && !begun_groups_.empty()) json["regrouped"]["at_begin"] = begun_groups_;
    if (type() != built_type_) {
      warn_(
          fmt::format("[Checkpoints] training has replaced {}, a {}, with a {}, so a resume must build that type; or "
                      "add the two under names of their own",
                      name_, built_type_, type()));
    }
    for (const auto& [name, parameter] : groups.loose) {
      tensors[name] = parameter;
      if (!built_forms_.contains(name)) warn_of_a_newcomer(name);
      if (member_of(built_forms_, name) != form_of(parameter)) json["reshaped"][name] = true;
    }
    if (!stock_name(optimizer())) {
      if (auto archive = optimizer_tensors::save_archive(optimizer(), tensors); !archive.empty()) {
        json["archive"] = std::move(archive);
        return;
      }
      warn_(fmt::format("[Checkpoints] {} does not override save(), so state outside state() is not saved", type()));
    }
    json["state"] = optimizer_tensors::save_fields(optimizer(), groups.parameters, tensors);
  }

  /// Throws if the checkpoint is of another optimizer.
  void check(const SavedCheckpoint& saved, const KnownTensors& known) const {
    if (!member_of(saved.state(), "optimizers").contains(name_)) {
      fail("Checkpoints", "it has no optimizer named '{}'", name_);
    }
    const nlohmann::json& json = part_of(saved);
    if (json.at("type") != type()) {
      fail("Checkpoints", "the optimizer was {}, and is now {}", dump(json.at("type")), dump(type()));
    }
    const OptimizerGroups groups{optimizer(), known};
    const std::optional<Names> wanted = regrouping(json, groups);
    if (!wanted) {
      Names then;
      for (const nlohmann::json& group : json.at("groups")) then.push_back(group.at("parameters"));
      groups.require(then);
    } else if (const std::string name = groups.first_unknown(*wanted, known); !name.empty()) {
      fail("Checkpoints",
           "training gave {} the tensor '{}', which is in no model and was not given to add_tensor(); give it to the "
           "optimizer before the resume",
           name_, printable(name));
    }
  }

  /// After the models and variables have been loaded. `new_options_win` is use_new_optimizer_options.
  void load(const SavedCheckpoint& saved, const KnownTensors& known, bool new_options_win) {
    const nlohmann::json& json = part_of(saved);
    const OptimizerGroups built{optimizer(), known};
    if (const auto wanted = regrouping(json, built)) built.regroup(optimizer(), *wanted, known);
    const OptimizerGroups groups{optimizer(), known};
    const TensorsByName tensors = saved.read(name_);
    std::vector<at::Tensor> all;
    for (const auto& [name, parameter] : groups.parameters) all.push_back(parameter);
    const c10::Device device = training_device(all);
    const at::NoGradGuard no_grad;
    for (const auto& [name, parameter] : groups.loose) {
      const bool was_reshaped = member_of(json, "reshaped").contains(name);
      assign(parameter,
             was_reshaped ? tensors.at(name) : optimizer_tensors::laid_out_like(parameter, tensors.at(name), name));
    }
    if (json.contains("archive")) {
      auto archive = archive_tree::put_together(json.at("archive"), tensors, device);
      optimizer().load(archive);
    } else {
      optimizer_tensors::load_fields(optimizer(), groups.parameters, json.at("state"), tensors);
    }
    const nlohmann::json options = options_to_resume_with(json, new_options_win);
    for (std::size_t group = 0; group < options.size(); ++group) {
      optimizer_options::restore(optimizer().param_groups().at(group).options(), options[group], tensors, device);
    }
  }

  /// Only the values of the parameters that nothing else saves.
  void load_loose_parameters(const SavedCheckpoint& saved, const KnownTensors& known) const {
    const OptimizerGroups groups{optimizer(), known};
    if (groups.loose.empty()) return;
    const TensorsByName tensors = saved.read(name_);
    for (const auto& [name, parameter] : groups.loose) {
      if (tensors.contains(name)) assign(parameter, tensors.at(name));
    }
  }

  /// LibTorch lists a tied weight once for each of its names, and its own optimizers then update it as often.
  void warn_of_a_parameter_listed_twice(const KnownTensors& known) const {
    if (dynamic_cast<const AdamW*>(&optimizer()) != nullptr) return;
    const OptimizerGroups groups{optimizer(), known};
    std::set<const void*> seen;
    for (const std::vector<std::string>& members : groups.names) {
      for (const std::string& name : members) {
        const at::Tensor& parameter = groups.parameters.at(name);
        if (!parameter.requires_grad() || seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
        warn_(
            fmt::format("[Run] {} has the weight {} twice, and so updates it twice a step; give it each weight "
                        "once, as tt::decay_groups does",
                        name_, all_names_of(parameter, name, known)));
        return;
      }
    }
  }

 private:
  [[nodiscard]] std::string type() const { return optimizer_tensors::type_of(optimizer()); }

  [[nodiscard]] const nlohmann::json& part_of(const SavedCheckpoint& saved) const {
    return saved.state().at("optimizers").at(name_);
  }

  [[nodiscard]] nlohmann::json present_options() const {
    TensorsByName ignored;
    return optimizer_options::describe_all(optimizer(), ignored);
  }

  static std::string all_names_of(const at::Tensor& parameter, const std::string& first, const KnownTensors& known) {
    std::string names = fmt::format("'{}'", printable(first));
    for (const auto& [name, tensor] : known.by_name) {
      if (name != first && tensor.is_same(parameter)) names += fmt::format(" (also '{}')", printable(name));
    }
    return names;
  }

  /// The groups that training had made, if the program builds the groups that it began with.
  static std::optional<Names> regrouping(const nlohmann::json& json, const OptimizerGroups& groups) {
    if (!json.contains("regrouped")) return std::nullopt;
    const nlohmann::json& regrouped = json.at("regrouped");
    for (const char* moment : {"from", "at_begin"}) {
      if (OptimizerGroups::sorted(regrouped.value(moment, Names{})) == OptimizerGroups::sorted(groups.names)) {
        return regrouped.at("to").get<Names>();
      }
    }
    return std::nullopt;
  }

  void note_forms(const OptimizerGroups& groups) {
    for (const auto& [name, parameter] : groups.loose) {
      if (!built_forms_.contains(name)) built_forms_[name] = form_of(parameter);
    }
  }

  void warn_of_a_newcomer(const std::string& name) const {
    warn_(
        fmt::format("[Checkpoints] training gave {} a tensor, '{}', that is in no model, so a resume cannot find it; "
                    "give its variable to add_tensor()",
                    name_, name));
  }

  /// From here on, the built options are those that the run counts as its start.
  nlohmann::json options_to_resume_with(const nlohmann::json& json, bool new_options_win) {
    nlohmann::json options = nlohmann::json::array();
    for (const nlohmann::json& group : json.at("groups")) options.push_back(group.at("options"));
    const nlohmann::json at_the_start = json.value("built_options", options);
    std::string first_change;
    optimizer_options::for_each_difference(
        at_the_start, built_options_,
        [&](std::size_t group, const std::string& key, const nlohmann::json& was, const nlohmann::json& is) {
          if (new_options_win && group < options.size()) options[group][key] = is;
          if (!first_change.empty()) return;
          first_change = printable(fmt::format("{} was {} and is now {}", key, dump(optimizer_options::plain(was)),
                                               dump(optimizer_options::plain(is))));
        });
    if (new_options_win || first_change.empty()) return options;
    if (!json.contains("built_options")) {  // torchtally 0.1.0 did not tell a change by training from the user's.
      warn_(
          fmt::format("[Checkpoints] {} is built with other options than were saved ({}), and the saved options stay; "
                      "if no scheduler made that difference and you want the new ones, set use_new_optimizer_options",
                      name_, first_change));
      return options;
    }
    built_options_ = at_the_start;
    warn_(
        fmt::format("[Checkpoints] {} is built with other options than at the run's start ({}), but the saved options "
                    "stay; set use_new_optimizer_options to train with the new ones",
                    name_, first_change));
    return options;
  }

  std::string name_;
  std::function<torch::optim::Optimizer&()> optimizer_;
  Warn warn_;
  std::string built_type_;
  Names built_groups_;
  Names begun_groups_;          // Empty unless on_train_begin changed the groups.
  nlohmann::json built_forms_;  // Of the loose parameters.
  nlohmann::json built_options_;
};

}  // namespace torchtally::detail
