#pragma once

// One of the runs that check_resume() compares.

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/support/remove_tree.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_options.hpp"
#include "torchtally/torch/detail/checkpoint/save_watcher.hpp"
#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"

namespace torchtally::detail {

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / ("torchtally-" + random_id())) {
    std::error_code error;
    std::filesystem::create_directory(path_, error);
    if (!error) std::filesystem::permissions(path_, std::filesystem::perms::owner_all, error);
    if (error) fail_on_file("create", path_, error);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    remove_tree(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

class TrialRun final : private SaveWatcher {
 public:
  /// In the order of cause and effect within a step. The keys of records come first.
  enum class Kind : std::uint8_t { rate, loss, record, state, option, tensor };
  using Key = std::pair<Kind, std::string>;

  struct Reading {
    /// Equal for equal things.
    std::string exact;
    std::optional<double> number{};
  };
  using Step = std::map<Key, Reading>;

  /// Only the checkpoint of `middle` is written, and only what comes after that step is kept.
  TrialRun(const std::function<TrainOutput(const TrainingArguments&)>& train, const TrainingArguments& args,
           std::int64_t middle)
      : middle_(middle) {
    SaveWatcher* const outer = current();
    current() = this;
    const auto restore = c10::make_scope_exit([outer] { current() = outer; });
    output = train(args);
    for (const Record& record : output.log_history) {
      if (record.step > middle && (record.kind == RecordKind::train || record.kind == RecordKind::eval)) note(record);
    }
  }

  TrainOutput output;
  std::map<std::int64_t, Step> steps;
  /// Copies on the host, from the last step.
  TensorsByName last_tensors;
  std::optional<std::int64_t> first_save;

 private:
  /// The library's figures of time, memory and speed, which no two runs share.
  static bool is_a_measurement(std::string_view key) {
    for (const std::string_view part : {"_per_second", "runtime", "_time", "memory", "mfu", "hfu", "flops", "_gib"}) {
      if (key.find(part) != std::string_view::npos) return true;
    }
    return false;
  }

  void note(const Record& record) {
    for (const auto& [key, value] : record.logs) {
      if (is_a_measurement(key)) continue;
      const Kind kind = key == "learning_rate" ? Kind::rate : key == "loss" ? Kind::loss : Kind::record;
      steps[record.step].try_emplace({kind, key}, Reading{dump(value), value.number()});
    }
  }

  bool look_at(std::int64_t step, const CheckpointContent& content) override {
    if (!first_save) first_save = step;
    if (step <= middle_) return step == middle_;
    Step& readings = steps[step];
    for (const auto& state : content.state.at("states").items()) {
      readings[{Kind::state, state.key()}] = {std::to_string(std::hash<nlohmann::json>{}(state.value()))};
    }
    for (const auto& optimizer : member_of(content.state, "optimizers").items()) {
      note_options(optimizer.key(), optimizer.value().at("groups"), readings);
    }
    last_tensors.clear();
    for (const auto& [file, tensors] : content.files) {
      for (const auto& [name, tensor] : tensors) {
        const std::string whole = name == file ? name : fmt::format("{}.{}", file, name);
        readings[{Kind::tensor, whole}] = {
            fmt::format("{} {}", c10::str(tensor.sizes()), safetensors::checksum_of(tensor))};
        last_tensors[whole] = tensor.detach().to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
      }
    }
    return false;
  }

  static void note_options(const std::string& optimizer, const nlohmann::json& groups, Step& readings) {
    for (const auto& group : groups.items()) {
      for (const auto& option : group.value().at("options").items()) {
        const nlohmann::json value = optimizer_options::plain(option.value());
        const std::string name = fmt::format("{}.group{}.{}", optimizer, group.key(), option.key());
        readings[{Kind::option, name}] = {dump(value),
                                          value.is_number() ? std::optional{value.get<double>()} : std::nullopt};
      }
    }
  }

  std::int64_t middle_;
};

}  // namespace torchtally::detail
