#pragma once

#include <ATen/MemoryOverlap.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/loaded_files.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/formats/safetensors_writer.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/time/load_trace.hpp"
#include "torchtally/torch/detail/checkpoint/loaded_weight.hpp"
#include "torchtally/torch/detail/checkpoint/python_names.hpp"
#include "torchtally/torch/detail/checkpoint/safetensors_tensors.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace torchtally {
namespace detail::safetensors {

inline std::optional<std::string> renamed(const RenameTensor& rename, const std::string& name) {
  return rename ? rename(name) : name;
}

inline std::string some_of(const std::vector<std::string>& names) {
  const std::size_t listed = std::min<std::size_t>(names.size(), 5);
  const auto list = fmt::format("'{}'", fmt::join(std::span{names}.first(listed), "', '"));
  return listed < names.size() ? fmt::format("{} and {} more", list, names.size() - listed) : list;
}

/// Decides which stored tensor goes to which weight, and finds every mismatch before any weight changes.
class LoadPlan {
 public:
  LoadPlan(std::vector<NamedTensor> targets, const std::filesystem::path& path, const LoadSafetensorsOptions& options)
      : reader_(path), targets_(std::move(targets)), sources_(targets_.size()) {
    for (const NamedTensor& target : targets_) require_dense(target, reader_.path());
    first_ = first_of_ties(targets_);
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      if (!positions_.emplace(targets_[i].name, i).second) refuse(path, "two tensors are named '{}'", targets_[i].name);
    }
    match_names(options.rename);
    match_recorded_ties(options.rename);
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      if (sources_[first_[i]] == nullptr) result_.missing.push_back(targets_[i].name);
    }
    refuse_unmatched(options);
  }

  void note_its_files() const {
    std::set<std::filesystem::path> files;
    for (const Reader::Stored* source : sources_) {
      if (source != nullptr) files.insert(reader_.path_of(*source));
    }
    for (const std::filesystem::path& file : files) LoadedFiles::note(file);
  }

  LoadSafetensorsResult load() && {
    LoadTrace::write([this](LoadNotes& notes) { note_the_plan(notes); });
    std::multimap<const Reader::Stored*, std::size_t> in_file_order;
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      if (sources_[i] != nullptr) in_file_order.emplace(sources_[i], i);
    }
    for (const auto& [stored, position] : in_file_order) {
      read_into(targets_[position].tensor, reader_, *stored);
      result_.bytes += stored->bytes;
    }
    result_.metadata = reader_.metadata();
    return std::move(result_);
  }

 private:
  void note_the_plan(LoadNotes& notes) const {
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const torch::Tensor& tensor = targets_[i].tensor;
      if (first_[i] == i) notes.targets.push_back(weight_of(tensor, static_cast<std::int64_t>(tensor.nbytes())));
    }
    notes.opening_seconds += steady_seconds() - start_;
    notes.comparing_seconds += comparing_seconds_;
  }

  void match_names(const RenameTensor& rename) {
    for (const auto& stored : reader_.tensors()) {
      const auto name = renamed(rename, stored.name);
      if (!name) continue;
      if (const auto found = positions_.find(*name); found != positions_.end()) {
        assign(stored, found->second);
      } else {
        result_.unexpected.push_back(stored.name);
      }
    }
  }

  /// A file's metadata maps each name that was left out as tied to the name that was kept.
  void match_recorded_ties(const RenameTensor& rename) {
    std::map<std::string, const Reader::Stored*> by_name;
    for (const auto& stored : reader_.tensors()) by_name[stored.name] = &stored;
    for (const auto& [dropped, kept] : reader_.metadata()) {
      if (!by_name.contains(kept)) continue;
      const auto name = renamed(rename, dropped);
      const auto found = name ? positions_.find(*name) : positions_.end();
      if (found != positions_.end() && sources_[first_[found->second]] == nullptr)
        assign(*by_name[kept], found->second);
    }
  }

  void assign(const Reader::Stored& stored, std::size_t position) {
    const auto& [name, tensor] = targets_[position];
    const auto& path = reader_.path_of(stored);
    if (!tensor.sizes().equals(stored.shape)) {
      refuse(path, "tensor '{}' must have the model's shape {}, got {}", stored.name, tensor.sizes().vec(),
             stored.shape);
    }
    const auto type = scalar_type_of(stored, path);
    if (type != tensor.scalar_type() && !(c10::isFloatingType(type) && tensor.is_floating_point())) {
      refuse(path, "tensor '{}' must have the model's type {}, got {}", stored.name,
             dtype_of(tensor.scalar_type()).value_or(""), stored.dtype);
    }
    if (at::has_internal_overlap(tensor) == at::MemOverlap::Yes) {
      refuse(path, "the model's '{}' is an expanded view, which cannot be written to", name);
    }
    const Reader::Stored*& source = sources_[first_[position]];
    if (source == nullptr) {
      source = &stored;
      return;
    }
    const double start = steady_seconds();
    if (!reader_.identical(*source, stored)) {
      refuse(path, "tensors '{}' and '{}' differ, but are one tensor in the model", source->name, stored.name);
    }
    comparing_seconds_ += steady_seconds() - start;
  }

  void refuse_unmatched(const LoadSafetensorsOptions& options) const {
    std::vector<std::string> faults;
    if (!options.allow_missing && !result_.missing.empty())
      faults.push_back("the file lacks " + some_of(result_.missing));
    if (!options.allow_unexpected && !result_.unexpected.empty()) {
      faults.push_back("the model has no place for " + some_of(result_.unexpected));
    }
    if (!faults.empty()) refuse(reader_.path(), "{}", fmt::join(faults, "; "));
  }

  double start_ = steady_seconds();
  double comparing_seconds_ = 0;
  Reader reader_;
  std::vector<NamedTensor> targets_;
  std::vector<const Reader::Stored*> sources_;
  std::vector<std::size_t> first_;
  std::map<std::string, std::size_t> positions_;
  LoadSafetensorsResult result_;
};

inline void validate(const SaveSafetensorsOptions& options) {
  if (options.dtype && (!c10::isFloatingType(*options.dtype) || c10::elementSize(*options.dtype) < 2)) {
    fail("safetensors", "dtype must be Float, Half, BFloat16 or Double, got {}", c10::toString(*options.dtype));
  }
  if (options.max_shard_bytes && *options.max_shard_bytes < 1) {
    fail("safetensors", "max_shard_bytes must be at least 1, got {}", *options.max_shard_bytes);
  }
}

TORCHTALLY_INLINE LoadSafetensorsResult load(const Collected& weights, const std::filesystem::path& path,
                                             const LoadSafetensorsOptions& options) {
  const PythonNames names{weights};
  LoadSafetensorsOptions without_unsaved = options;
  // A checkpoint has those buffers, and so have files from before a model stopped saving them.
  without_unsaved.rename = [&](const std::string& stored) {
    const std::optional<std::string> name = renamed(options.rename, stored);
    return name && names.unsaved.contains(*name) ? std::nullopt : name;
  };
  LoadPlan plan{names.tensors, path, without_unsaved};
  plan.note_its_files();
  return std::move(plan).load();
}

TORCHTALLY_INLINE void restore(std::vector<NamedTensor> targets, const std::filesystem::path& path) {
  LoadPlan{std::move(targets), path, {.allow_missing = true, .allow_unexpected = true}}.load();
}

TORCHTALLY_INLINE void save(const Collected& weights, const std::filesystem::path& path,
                            const SaveSafetensorsOptions& options) {
  validate(options);
  const PythonNames names{weights};
  std::vector<NamedTensor> kept;
  std::vector<bool> may_be_left_out;  // If it is tied. Python's load_state_dict() wants every name.
  for (const auto& [name, tensor] : names.tensors) {
    auto new_name = renamed(options.rename, name);
    if (!new_name) continue;
    require_dense(kept.emplace_back(NamedTensor{std::move(*new_name), tensor}), path);
    may_be_left_out.push_back(weights.from_module && !names.from_python.contains(name));
  }

  Metadata metadata = options.metadata;
  metadata.emplace("format", "pt");  // Hugging Face asks for this.
  std::vector<Entry> entries;
  std::map<std::string, torch::Tensor> by_name;
  const auto first = first_of_ties(kept);
  for (std::size_t i = 0; i < kept.size(); ++i) {
    const auto& [name, tensor] = kept[i];
    if (!by_name.emplace(name, tensor).second) refuse(path, "two tensors are named '{}'", name);
    if (may_be_left_out[i] && first[i] != i) {
      metadata.emplace(name, kept[first[i]].name);
      continue;
    }
    const auto type = tensor.is_floating_point() ? options.dtype.value_or(tensor.scalar_type()) : tensor.scalar_type();
    entries.push_back({.name = name,
                       .dtype = std::string{dtype_of(type).value_or("")},
                       .shape = tensor.sizes().vec(),
                       .bytes = tensor.numel() * static_cast<std::int64_t>(c10::elementSize(type))});
  }
  Writer{path}.write(plan_shards(std::move(entries), metadata, options.max_shard_bytes),
                     [&](const Entry& entry, File& file) { write_from(by_name.at(entry.name), entry, file, path); });
}

}  // namespace detail::safetensors

TORCHTALLY_INLINE SafetensorsContent read_safetensors(const std::filesystem::path& path, torch::Device device) {
  const double start = detail::steady_seconds();
  detail::safetensors::Reader reader{path};
  const double opening = detail::steady_seconds() - start;
  detail::LoadTrace::write([&](detail::LoadNotes& notes) { notes.opening_seconds += opening; });
  SafetensorsContent content{.metadata = reader.metadata()};
  for (const auto& stored : reader.tensors()) {
    content.tensors.emplace(stored.name, detail::safetensors::read_new(reader, stored, device));
  }
  return content;
}

}  // namespace torchtally
