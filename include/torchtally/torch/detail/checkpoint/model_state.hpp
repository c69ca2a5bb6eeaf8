#pragma once

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/torch/detail/checkpoint/frozen_weights.hpp"
#include "torchtally/torch/detail/checkpoint/model_settings.hpp"
#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"

namespace torchtally::detail {

/// One model in a checkpoint: its tensors, and the settings that training has changed. A setting that training has left
/// alone stays as the program builds it, so that a program may change one on purpose.
class ModelState {
 public:
  /// A loop of the user's may save in the middle of an evaluation, so there a model in eval mode says nothing of modes.
  ModelState(std::string name, std::function<ModelHandle()> model, bool is_in_own_loop)
      : name_(std::move(name)), model_(std::move(model)), is_in_own_loop_(is_in_own_loop) {}

  [[nodiscard]] ModelHandle model() const { return model_(); }

  [[nodiscard]] TensorsByName tensors() const {
    TensorsByName tensors;
    for (auto& named : model().weights()().tensors) {
      if (named.tensor.defined() && !named.tensor.is_meta()) tensors[named.name] = std::move(named.tensor);
    }
    return tensors;
  }

  /// Notes how the program has built the model. Only the first call counts.
  void note_start() {
    if (built_.is_null()) built_ = model_settings::read(model());
  }

  /// Before on_train_begin: what has changed since a resume, and not by it, is the program's doing.
  void note_ready() {
    const nlohmann::json now = model_settings::read(model());
    for (const auto& [key, value] : now.items()) {
      if (!changes_.contains(key)) built_[key] = value;
    }
  }

  /// After on_train_begin. Where that has only done again what it did at the run's start, what training made of the
  /// setting since then counts.
  void note_begun() {
    nlohmann::json again = nlohmann::json::object();
    const nlohmann::json now = model_settings::read(model());
    for (const auto& [key, value] : set_at_begin_.items()) {
      const bool is_repeated = member_of(now, key) == value && changes_.contains(key);
      if (is_repeated && !key.starts_with(model_settings::form_key(""))) again[key] = changes_.at(key);
    }
    model_settings::apply(model(), again);
    note_changes();
    if (set_at_begin_.is_null()) set_at_begin_ = changes_;
  }

  /// `earlier` is the last checkpoint, if frozen weights are to be taken over from it.
  void save(CheckpointContent& content, const std::optional<std::filesystem::path>& earlier) {
    content.files[name_] = tensors();
    note_changes();
    store(changes_, content, "changes");
    store(set_at_begin_, content, "changes_at_begin");
    if (earlier) frozen_.set_apart(name_, frozen_parameters(), *earlier, content);
  }

  /// Throws if the checkpoint is of another model.
  void check(const SavedCheckpoint& saved) const {
    const nlohmann::json changes = stored(saved, "changes");
    std::map<std::string, Shape> shapes = shapes_in(saved);
    for (const auto& [name, tensor] : tensors()) {
      if (saved.packed(name_).contains(name)) continue;
      const auto found = shapes.find(name);
      if (found == shapes.end()) fail("Checkpoints", "the saved {} lacks '{}'", name_, printable(name));
      if (!tensor.sizes().equals(found->second) && !changes.contains(model_settings::form_key(name))) {
        fail("Checkpoints", "'{}' of {} had the shape {}, and is now built with {}", printable(name), name_,
             found->second, tensor.sizes().vec());
      }
      shapes.erase(found);
    }
    if (shapes.empty()) return;
    fail("Checkpoints", "the {} has no place for the saved '{}'; register it before the resume, in any shape", name_,
         printable(shapes.begin()->first));
  }

  void load(const SavedCheckpoint& saved) {
    changes_ = stored(saved, "changes");
    set_at_begin_ = stored(saved, "changes_at_begin");
    model_settings::apply(model(), changes_);
    load_tensors(saved);
  }

  /// The tensors alone, in whatever shape they had.
  void load_tensors(const SavedCheckpoint& saved) const {
    const std::map<std::string, Shape> shapes = shapes_in(saved);
    const TensorsByName all = tensors();
    std::vector<safetensors::NamedTensor> in_place;
    TensorsByName others;
    for (const auto& [name, tensor] : all) {
      const auto shape = shapes.find(name);
      if (shape == shapes.end() && !saved.packed(name_).contains(name)) continue;
      if (shape != shapes.end() && is_storable(tensor) && tensor.sizes().equals(shape->second) &&
          !is_expanded(tensor)) {
        in_place.push_back({name, tensor});
      } else {
        others[name] = tensor;
      }
    }
    for (const std::filesystem::path& file : files_in(saved)) {
      safetensors::restore(in_place, file);
    }
    const auto read = [&](const std::string& name) { return read_one(saved, name); };
    for (const auto& [name, tensor] : others) {
      assign(tensor, shapes.contains(name) ? read(name) : packed_tensor::unpack(saved.packed(name_).at(name), read));
    }
  }

 private:
  using Shape = std::vector<std::int64_t>;

  /// A setting that has changed once is saved from then on, even if it changes back.
  void note_changes() {
    note_start();
    const nlohmann::json now = model_settings::read(model());
    const bool ignores_modes = is_in_own_loop_ && !model().is_training();
    for (const auto& [key, value] : now.items()) {
      if (ignores_modes && key.starts_with("training of ")) continue;
      if (changes_.contains(key) || member_of(built_, key) != value) changes_[key] = value;
    }
  }

  void store(nlohmann::json settings, CheckpointContent& content, const char* key) const {
    wrap_state(settings);
    if (!settings.empty()) content.state[key][name_] = std::move(settings);
  }

  [[nodiscard]] nlohmann::json stored(const SavedCheckpoint& saved, const char* key) const {
    nlohmann::json changes = member_of(member_of(saved.state(), key), name_);
    unwrap_state(changes);
    return changes.is_null() ? nlohmann::json::object() : changes;
  }

  [[nodiscard]] TensorsByName frozen_parameters() const {
    std::set<const void*> parameters;
    for (const at::Tensor& parameter : model().parameters()) parameters.insert(parameter.unsafeGetTensorImpl());
    TensorsByName frozen = tensors();
    std::erase_if(frozen, [&](const auto& named) {
      const at::Tensor& tensor = named.second;
      return tensor.requires_grad() || !is_storable(tensor) || !parameters.contains(tensor.unsafeGetTensorImpl());
    });
    return frozen;
  }

  [[nodiscard]] std::vector<std::filesystem::path> files_in(const SavedCheckpoint& saved) const {
    std::vector files{tensor_file(saved.folder(), name_), tensor_file(saved.folder(), frozen_file_of(name_))};
    std::erase_if(files, [](const auto& file) { return !std::filesystem::exists(file); });
    return files;
  }

  /// Of the tensors that are stored whole.
  [[nodiscard]] std::map<std::string, Shape> shapes_in(const SavedCheckpoint& saved) const {
    std::map<std::string, Shape> shapes;
    for (const std::filesystem::path& file : files_in(saved)) {
      const safetensors::Reader reader{file};
      for (const auto& stored : reader.tensors()) {
        const bool is_a_part = saved.packed(name_).contains(stored.name.substr(0, stored.name.find('#')));
        if (!is_a_part) shapes[stored.name] = stored.shape;
      }
    }
    return shapes;
  }

  [[nodiscard]] at::Tensor read_one(const SavedCheckpoint& saved, const std::string& name) const {
    for (const std::filesystem::path& file : files_in(saved)) {
      safetensors::Reader reader{file};
      const auto stored = std::ranges::find(reader.tensors(), name, &safetensors::Entry::name);
      if (stored != reader.tensors().end()) return safetensors::read_new(reader, *stored, at::kCPU);
    }
    fail("Checkpoints", "the saved {} lacks '{}'", name_, printable(name));
  }

  std::string name_;
  std::function<ModelHandle()> model_;
  bool is_in_own_loop_;
  nlohmann::json built_;
  nlohmann::json changes_ = nlohmann::json::object();
  nlohmann::json set_at_begin_;  // By the run's first on_train_begin. Null before that.
  FrozenWeights frozen_;
};

}  // namespace torchtally::detail
