#pragma once

#include <torch/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/environment.hpp"  // Programs written against 0.1 may get its names from here.
#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/named_tensors.hpp"

namespace torchtally {

/// Gives a tensor's new name, or std::nullopt to leave the tensor out. An empty function keeps every name.
using RenameTensor = std::function<std::optional<std::string>(const std::string&)>;

/// How load_safetensors matches a file's tensors with a model's weights.
struct LoadSafetensorsOptions {
  /// Turns a name in the file into the model's name.
  RenameTensor rename{};
  /// If true, weights that the file lacks keep their values. If false, they are an error.
  bool allow_missing = false;
  /// If true, tensors that the model lacks are skipped. If false, they are an error.
  bool allow_unexpected = false;
};

/// What load_safetensors loaded, and what it could not match.
struct LoadSafetensorsResult {
  /// The bytes that the loaded tensors take in the file.
  std::int64_t bytes = 0;
  /// The model's names of the weights that the file lacks.
  std::vector<std::string> missing{};
  /// The file's names of the tensors that the model lacks. Tensors that `rename` left out are not listed.
  std::vector<std::string> unexpected{};
  /// The strings in the file's header.
  std::map<std::string, std::string> metadata{};
};

/// How save_safetensors names, converts and splits the weights.
struct SaveSafetensorsOptions {
  /// Turns a model's name into the name in the file.
  RenameTensor rename{};
  /// The type that floating-point tensors are stored as: kFloat, kHalf, kBFloat16 or kDouble. If unset, each keeps its
  /// type. A finite value that would become infinite is an error.
  std::optional<torch::ScalarType> dtype{};
  /// The most bytes of data in one file, at least 1. Weights that need more become shards and an index, and a larger
  /// tensor gets a file to itself. If unset, there is one file.
  std::optional<std::int64_t> max_shard_bytes{};
  /// Strings for the file's header. The key "format" defaults to "pt".
  std::map<std::string, std::string> metadata{};
};

/// All that read_safetensors found.
struct SafetensorsContent {
  /// The tensors by their names in the file.
  std::map<std::string, torch::Tensor> tensors{};
  /// The strings in the file's header.
  std::map<std::string, std::string> metadata{};
};

namespace detail::safetensors {

LoadSafetensorsResult load(const Collected& weights, const std::filesystem::path& path,
                           const LoadSafetensorsOptions& options);
/// For a checkpoint: loads those of the targets that the file has.
void restore(std::vector<NamedTensor> targets, const std::filesystem::path& path);
void save(const Collected& weights, const std::filesystem::path& path, const SaveSafetensorsOptions& options);

}  // namespace detail::safetensors

/// Loads weights by name from a file, an index of shards or a Hugging Face folder. `weights` is a module, a holder or
/// pointer of one, a TorchScript module, or a range of names and tensors.
///
/// The values go into the existing tensors, so an optimizer that holds them stays valid. Floating-point types convert
/// to the model's type, and any other type must match. A wrong header, name, shape or type throws an InputError before
/// any weight changes. Only an IoError can leave the model half loaded. An Exported's buffers that are not persistent
/// are left alone.
template <class Weights>
LoadSafetensorsResult load_safetensors(const Weights& weights, const std::filesystem::path& path,
                                       const LoadSafetensorsOptions& options = {}) {
  return detail::safetensors::load(detail::safetensors::collect(weights), path, options);
}

/// Saves weights by name to NAME.safetensors, to NAME.safetensors.index.json and its shards, or else to a folder.
/// `weights` is as for load_safetensors. A module's tied weights are stored once. An Exported is stored as Python's
/// state_dict() has it: with every name of a tied weight, and without the buffers that are not persistent.
///
/// If the process is killed, the path holds either all the old weights or all the new. Two processes must not save to
/// one path at once. Throws an InputError for a wrong option or a tensor that the format cannot hold, and an IoError if
/// a write fails.
template <class Weights>
void save_safetensors(const Weights& weights, const std::filesystem::path& path,
                      const SaveSafetensorsOptions& options = {}) {
  detail::safetensors::save(detail::safetensors::collect(weights), path, options);
}

/// Reads every tensor of a file, an index or a folder onto `device`, each in its stored type. Throws an InputError if a
/// file is malformed or has a type that LibTorch cannot hold, and an IoError if a read fails.
SafetensorsContent read_safetensors(const std::filesystem::path& path, torch::Device device = torch::kCPU);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/safetensors.ipp"
#endif
