#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/formats/safetensors_header.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/os/page_cache.hpp"
#include "torchtally/detail/time/load_trace.hpp"

namespace torchtally::detail::safetensors {

inline constexpr std::string_view default_file_name = "model.safetensors";
inline constexpr std::string_view index_suffix = ".index.json";

inline std::filesystem::path index_of(std::filesystem::path file) { return file += index_suffix; }

/// The file or index that a path stands for. As in Hugging Face's loader, a whole file comes before an index.
inline std::filesystem::path locate(const std::filesystem::path& path) {
  std::error_code ignored;
  const bool folder = std::filesystem::is_directory(path, ignored);
  const auto file = folder ? path / default_file_name : path;
  for (const auto& candidate : {file, index_of(file)}) {
    if (std::filesystem::exists(candidate, ignored)) return candidate;
  }
  if (!folder) refuse(path, "no such file or folder");
  const bool pickled = std::filesystem::exists(path / "pytorch_model.bin", ignored) ||
                       std::filesystem::exists(index_of(path / "pytorch_model.bin"), ignored);
  refuse(path, "expected {0} or {0}{1} in this folder, and found {2}", default_file_name, index_suffix,
         pickled ? "pytorch_model.bin, a pickle: convert it to safetensors in Python" : "neither");
}

/// Names what people commonly have in place of their weights, from a file's first bytes.
inline void refuse_other_formats(const File& file) {
  const std::string start = file.read_text(0, std::min<std::int64_t>(file.size(), 64));
  if (start.empty()) refuse(file.path(), "expected safetensors, got an empty file");
  if (start.find("version https://git-lfs") != std::string::npos) {
    refuse(file.path(), "expected safetensors, got a Git LFS pointer: run `git lfs pull` to fetch the real file");
  }
  // The length of a header can look like any short signature, but then ends in zeros and is followed by JSON.
  if (start.size() <= length_bytes || start.substr(4, 5) == std::string_view{"\0\0\0\0{", 5}) return;
  if (start.starts_with("PK\3\4") || (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    refuse(file.path(),
           "expected safetensors, got a pickle or zip archive, as torch.save writes: convert it in Python");
  }
  if (start.starts_with("GGUF")) refuse(file.path(), "expected safetensors, got a GGUF file");
  if (start.starts_with("<!") || start.starts_with("<html"))
    refuse(file.path(), "expected safetensors, got a web page");
}

/// One file, or all the shards of an index, with every header checked.
class Reader {
 public:
  struct Stored : Entry {
    std::size_t shard = 0;
  };

  explicit Reader(const std::filesystem::path& path) : path_(locate(path)) {
    if (path_.extension() == ".json") {
      add_indexed_shards();
    } else {
      tensors_ = add_shard(path_);
    }
  }

  /// The file or the index.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::filesystem::path& path_of(const Stored& tensor) const { return shards_[tensor.shard].path; }
  /// In the order that reads fastest.
  [[nodiscard]] const std::vector<Stored>& tensors() const { return tensors_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }

  /// Fills the buffer with the tensor's bytes from `offset` on.
  void read(const Stored& tensor, std::int64_t offset, std::span<std::byte> buffer) {
    const Shard& shard = shards_[tensor.shard];
    // One file is open at a time, as there may be more shards than descriptors.
    if (!file_ || file_->path() != shard.path) {
      file_ = File::open(shard.path);
      std::error_code ignored;
      if (std::filesystem::last_write_time(shard.path, ignored) != shard.written) {
        fail<IoError>("safetensors", "{} changed while it was read", printable(shard.path.string()));
      }
    }
    file_->read(shard.data_offset + tensor.offset + offset, buffer);
    LoadTrace::write([&](LoadNotes& notes) { notes.requested_bytes += std::ssize(buffer); });
  }

  /// For timing a read: fills the buffer with whatever the file holds around that place. Gives the number of bytes,
  /// which is less than the buffer's only if the file's data is.
  std::int64_t read_around(const Stored& tensor, std::int64_t offset, std::span<std::byte> buffer) {
    const std::int64_t data_bytes = shards_[tensor.shard].data_bytes;
    const std::int64_t bytes = std::min<std::int64_t>(std::ssize(buffer), data_bytes);
    read(tensor, std::min(offset, data_bytes - bytes - tensor.offset), buffer.first(static_cast<std::size_t>(bytes)));
    return bytes;
  }

  /// How much of the tensor was in the page cache before its file was opened. Known only under a LoadTrace.
  [[nodiscard]] std::optional<std::int64_t> cached_bytes(const Stored& tensor) const {
    const Shard& shard = shards_[tensor.shard];
    if (!shard.cached) return std::nullopt;
    return shard.cached->among(shard.data_offset + tensor.offset, tensor.bytes);
  }

  [[nodiscard]] bool identical(const Stored& first, const Stored& second) {
    if (first.dtype != second.dtype || first.shape != second.shape) return false;
    const std::int64_t piece = std::min<std::int64_t>(std::max<std::int64_t>(first.bytes / 2, 1), 1 << 20);
    std::string left;
    std::string right;
    for (std::int64_t offset = 0; offset < first.bytes && left == right; offset += piece) {
      left.resize(static_cast<std::size_t>(std::min(piece, first.bytes - offset)));
      right.resize(left.size());
      read(first, offset, std::as_writable_bytes(std::span{left}));
      read(second, offset, std::as_writable_bytes(std::span{right}));
    }
    return left == right;
  }

 private:
  struct Shard {
    std::filesystem::path path;
    std::filesystem::file_time_type written;
    std::int64_t data_offset;
    std::int64_t data_bytes;
    std::optional<platform::CachedPages> cached;
  };

  static std::optional<platform::CachedPages> cached_pages_if_traced(const std::filesystem::path& path) {
    if (!LoadTrace::is_on()) return std::nullopt;
    std::error_code error;
    const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
    if (error) return std::nullopt;
    return platform::cached_pages(path, size);
  }

  static File open_checked(const std::filesystem::path& path) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) refuse(path, "expected a regular file");
    auto file = File::open(path);
    refuse_other_formats(file);
    return file;
  }

  std::vector<Stored> add_shard(const std::filesystem::path& path) {
    auto cached = cached_pages_if_traced(path);  // Before any read, as the kernel reads ahead.
    const File& file = file_.emplace(open_checked(path));
    const std::int64_t size = file.size();
    if (size < length_bytes)
      refuse(path, "the file is cut off: expected at least {} bytes, got {}", length_bytes, size);
    std::uint64_t length = 0;
    file.read(0, std::as_writable_bytes(std::span{&length, 1}));
    if (std::cmp_greater(length, max_json_bytes)) {
      refuse(path, "this is not a safetensors file: its header would take {} bytes, and the limit is {}", length,
             max_json_bytes);
    }
    const std::int64_t data_offset = length_bytes + static_cast<std::int64_t>(length);
    if (size < data_offset) {
      refuse(path, "the file is cut off in its header: expected at least {} bytes, got {}", data_offset, size);
    }

    Header header = parse_header(file.read_text(length_bytes, data_offset - length_bytes), size - data_offset, path);
    metadata_.merge(header.metadata);
    std::vector<Stored> tensors;
    tensors.reserve(header.entries.size());
    for (Entry& entry : header.entries) tensors.push_back({std::move(entry), shards_.size()});
    std::error_code ignored;
    shards_.push_back(
        {path, std::filesystem::last_write_time(path, ignored), data_offset, size - data_offset, std::move(cached)});
    return tensors;
  }

  [[nodiscard]] std::map<std::filesystem::path, std::set<std::string>> names_by_shard() const {
    const File file = open_checked(path_);
    if (file.size() > max_json_bytes)
      refuse(path_, "the index takes {} bytes, and the limit is {}", file.size(), max_json_bytes);
    const auto index = parse_object(file.read_text(0, file.size()), path_, "index");
    const auto map = index.find("weight_map");
    if (map == index.end() || !map->is_object())
      refuse(path_, "the index must have a weight_map from tensors to files");

    std::map<std::filesystem::path, std::set<std::string>> names;
    for (auto item = map->begin(); item != map->end(); ++item) {
      const auto shard = std::filesystem::path{item->is_string() ? item->get<std::string>() : ""}.lexically_normal();
      if (shard.empty() || shard.has_root_path() || *shard.begin() == "..") {
        refuse(path_, "tensor '{}' must map to a file in the index's folder, got {}", item.key(), shown(*item));
      }
      names[shard].insert(item.key());
    }
    return names;
  }

  void add_indexed_shards() {
    for (auto& [name, wanted] : names_by_shard()) {
      const auto shard = path_.parent_path() / name;
      std::error_code ignored;
      if (!std::filesystem::exists(shard, ignored)) {
        refuse(path_, "the shard {}, which holds '{}', is missing", name.string(), *wanted.begin());
      }
      for (Stored& tensor : add_shard(shard)) {
        if (wanted.erase(tensor.name) > 0) tensors_.push_back(std::move(tensor));
      }
      if (!wanted.empty()) refuse(shard, "the index puts tensor '{}' in this shard, which lacks it", *wanted.begin());
    }
  }

  std::filesystem::path path_;
  std::vector<Shard> shards_;
  std::vector<Stored> tensors_;
  Metadata metadata_;
  std::optional<File> file_;
};

}  // namespace torchtally::detail::safetensors
