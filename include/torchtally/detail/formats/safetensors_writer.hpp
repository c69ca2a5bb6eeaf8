#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/formats/safetensors_header.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail::safetensors {

/// Writes one tensor's bytes to the file.
using WriteTensor = std::function<void(const Entry&, File&)>;

/// Deals the tensors, in order, to files of at most `max_bytes` of data each. A larger tensor gets a file to itself.
inline std::vector<Header> plan_shards(std::vector<Entry> entries, const Metadata& metadata,
                                       std::optional<std::int64_t> max_bytes) {
  std::vector<Header> shards{{.metadata = metadata}};
  std::int64_t filled = 0;
  for (Entry& entry : entries) {
    if (max_bytes && filled > 0 && filled + entry.bytes > *max_bytes) {
      shards.push_back({.metadata = metadata});
      filled = 0;
    }
    filled += entry.bytes;
    shards.back().entries.push_back(std::move(entry));
  }
  for (Header& shard : shards) {
    // With the widest types first, every tensor is aligned for readers that map the file.
    std::ranges::stable_sort(shard.entries, std::greater{}, [](const Entry& entry) { return bits_of(entry.dtype); });
    std::int64_t offset = 0;
    for (Entry& entry : shard.entries) entry.offset = std::exchange(offset, offset + entry.bytes);
  }
  return shards;
}

/// Replaces the weights under one name, so that at every instant either all the old or all the new ones load.
class Writer {
 public:
  /// `path` is NAME.safetensors, NAME.safetensors.index.json, or else a folder.
  explicit Writer(const std::filesystem::path& path) {
    if (path.empty()) fail("safetensors", "the path to save to is empty");
    std::string name = path.string();
    indexed_ = name.ends_with(std::string{extension} + std::string{index_suffix});
    if (indexed_) name.resize(name.size() - index_suffix.size());
    std::error_code ignored;
    const bool folder = !name.ends_with(extension) || std::filesystem::is_directory(name, ignored);
    if (folder && std::filesystem::is_regular_file(name, ignored)) {
      refuse(path, "expected a folder or a name that ends in {}, got another file", extension);
    }
    file_ = folder ? path / default_file_name : std::filesystem::path{name};
    folder_ = file_.has_parent_path() ? file_.parent_path() : ".";
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  Writer(Writer&&) = delete;
  Writer& operator=(Writer&&) = delete;
  ~Writer() {
    std::error_code ignored;
    for (const auto& path : scratch_) std::filesystem::remove(path, ignored);
  }

  void write(const std::vector<Header>& shards, const WriteTensor& write_tensor) {
    check_names(shards);
    try {
      std::filesystem::create_directories(folder_);
      std::vector<std::filesystem::path> staged;
      staged.reserve(shards.size());
      for (const Header& shard : shards) staged.push_back(stage(shard, write_tensor));
      if (shards.size() == 1 && !indexed_) {
        publish(staged.front(), file_);
        remove_all_but({file_});
      } else {
        publish_shards(shards, staged);
      }
    } catch (const std::filesystem::filesystem_error& error) {
      fail<IoError>("safetensors", "cannot save {}: {}", printable(file_.string()), printable(error.what()));
    }
  }

 private:
  static constexpr std::string_view extension = ".safetensors";

  void check_names(const std::vector<Header>& shards) const {
    std::set<std::string_view> names;
    for (const Header& shard : shards) {
      for (const Entry& entry : shard.entries) {
        if (entry.name == metadata_key) refuse(file_, "the format keeps the name {} for itself", metadata_key);
        if (!names.insert(entry.name).second) refuse(file_, "two tensors are named '{}'", entry.name);
      }
    }
  }

  [[nodiscard]] std::filesystem::path sibling(std::string_view suffix) const {
    return folder_ / fmt::format("{}{}{}", file_.stem().string(), suffix, extension);
  }

  std::filesystem::path scratch_name() {
    return scratch_.emplace_back(sibling(fmt::format("-saving-{:010}-{:05}", token_, scratch_.size())));
  }

  /// Whether a file is a shard of this name, or was left by a save that was killed.
  [[nodiscard]] bool owns(const std::filesystem::path& path) const {
    const std::string stem = file_.stem().string();
    const std::string name = path.filename().string();
    if (!name.starts_with(stem)) return false;
    std::string pattern;  // Each run of digits becomes one 0.
    for (const char c : name.substr(stem.size())) {
      const bool digit = std::isdigit(static_cast<unsigned char>(c)) != 0;
      if (!digit || !pattern.ends_with('0')) pattern += digit ? '0' : c;
    }
    return pattern == "-0-of-0.safetensors" || pattern == "-saving-0-0.safetensors";
  }

  std::filesystem::path stage(const Header& shard, const WriteTensor& write_tensor) {
    auto file = File::create(scratch_name());
    file.write(encode_header(shard, file_));
    for (const Entry& entry : shard.entries) write_tensor(entry, file);
    file.sync();
    return file.path();
  }

  std::filesystem::path stage_index(const std::vector<Header>& shards,
                                    const std::vector<std::filesystem::path>& paths) {
    auto weight_map = nlohmann::json::object();
    std::int64_t total = 0;
    for (std::size_t i = 0; i < shards.size(); ++i) {
      for (const Entry& entry : shards[i].entries) {
        weight_map[entry.name] = paths[i].filename().string();
        total += entry.bytes;
      }
    }
    auto file = File::create(scratch_name());
    file.write(dump({{"metadata", {{"total_size", total}}}, {"weight_map", weight_map}}, 2, file_) + '\n');
    file.sync();
    return file.path();
  }

  void publish(const std::filesystem::path& staged, const std::filesystem::path& target) const {
    std::filesystem::rename(staged, target);
    File::open(folder_).sync();
  }

  std::filesystem::path duplicate(const std::filesystem::path& path) {
    auto twin = scratch_name();
    std::error_code no_hard_links;
    std::filesystem::create_hard_link(path, twin, no_hard_links);
    if (no_hard_links) {
      std::filesystem::copy_file(path, twin);
      File::open(twin).sync();
    }
    return twin;
  }

  void publish_shards(const std::vector<Header>& shards, const std::vector<std::filesystem::path>& staged) {
    std::vector<std::filesystem::path> targets;
    for (std::size_t i = 1; i <= shards.size(); ++i)
      targets.push_back(sibling(fmt::format("-{:05}-of-{:05}", i, shards.size())));
    const auto index = stage_index(shards, targets);

    // The old shards cannot all be replaced at once. Meanwhile the index points to twins of the new ones.
    if (std::ranges::any_of(targets, [](const auto& target) { return std::filesystem::exists(target); })) {
      std::vector<std::filesystem::path> twins;
      twins.reserve(staged.size());
      for (const auto& path : staged) twins.push_back(duplicate(path));
      std::filesystem::rename(stage_index(shards, twins), index_of(file_));
      std::erase_if(scratch_, [&](const auto& path) { return std::ranges::count(twins, path) > 0; });
      File::open(folder_).sync();
    }
    for (std::size_t i = 0; i < shards.size(); ++i) publish(staged[i], targets[i]);
    publish(index, index_of(file_));
    targets.push_back(index_of(file_));
    remove_all_but(targets);
  }

  void remove_all_but(const std::vector<std::filesystem::path>& kept) const {
    std::vector<std::filesystem::path> stale{file_, index_of(file_)};
    for (const auto& entry : std::filesystem::directory_iterator{folder_}) {
      if (owns(entry.path())) stale.push_back(entry.path());
    }
    std::set<std::filesystem::path> kept_names;
    for (const auto& path : kept) kept_names.insert(path.filename());
    for (const auto& path : stale) {
      if (!kept_names.contains(path.filename())) std::filesystem::remove(path);
    }
  }

  std::filesystem::path file_;
  std::filesystem::path folder_;
  bool indexed_ = false;
  std::uint32_t token_ = std::random_device{}();
  std::vector<std::filesystem::path> scratch_;
};

}  // namespace torchtally::detail::safetensors
