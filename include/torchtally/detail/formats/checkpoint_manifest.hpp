#pragma once

// manifest.json lists a checkpoint's files, and so tells a whole checkpoint from a damaged one.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/formats/crc32c.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally::detail::checkpoints {

inline constexpr std::int64_t format_version = 1;
inline constexpr std::string_view format_name = "torchtally checkpoint";
inline constexpr std::string_view manifest_name = "manifest.json";
inline constexpr std::int64_t max_manifest_bytes = std::int64_t{16} << 20U;

/// Unlike other InputErrors, this says nothing against the checkpoint, so it is no reason to take an older one.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

struct ListedFile {
  std::int64_t bytes = 0;
  std::uint32_t checksum = 0;
  bool operator==(const ListedFile&) const = default;
};

/// What can be known of a checkpoint without reading its files.
struct Label {
  /// The attempt that wrote it; see Branch. Empty in a checkpoint of torchtally 0.1.0.
  std::string attempt{};
  /// False if a trained weight is NaN or infinite.
  bool is_finite = true;
  /// The files that on_save wrote into it. They have no checksums.
  std::vector<std::string> added{};
  bool operator==(const Label&) const = default;
};

struct Manifest {
  /// By path within the checkpoint.
  std::map<std::string, ListedFile> files{};
  Label label{};
  bool operator==(const Manifest&) const = default;
};

[[noreturn]] inline void refuse(const std::filesystem::path& folder, std::string_view problem) {
  fail("checkpoint", "'{}' {}", printable(folder.string()), problem);
}

[[noreturn]] inline void refuse_file(const std::filesystem::path& folder, std::string_view name,
                                     std::string_view problem) {
  refuse(folder, fmt::format("is corrupt: {} {}", printable(name), problem));
}

/// Whether a name is UTF-8, leads to a file inside the folder, and is short enough for any file system.
inline bool is_listable(std::string_view name) {
  if (name.empty() || name.size() > 255 || name.find('\0') != std::string_view::npos) return false;
  if (nlohmann::json::parse(detail::dump(name)) != std::string{name}) return false;
  const std::string enclosed = fmt::format("/{}/", name);
  return std::ranges::none_of(std::array{"//", "/./", "/../"},
                              [&](const char* part) { return enclosed.find(part) != std::string::npos; });
}

inline std::string encode_manifest(const Manifest& manifest) {
  auto files = nlohmann::json::object();
  for (const auto& [name, file] : manifest.files) {
    files[name] = {{"bytes", file.bytes}, {"crc32c", fmt::format("{:08x}", file.checksum)}};
  }
  nlohmann::json json{{"format", format_name}, {"format_version", format_version}, {"files", files}};
  if (!manifest.label.attempt.empty()) json["attempt"] = manifest.label.attempt;
  if (!manifest.label.is_finite) json["finite"] = false;
  if (!manifest.label.added.empty()) json["added"] = manifest.label.added;
  return detail::dump(json, 2) + '\n';
}

/// A fault is a DamagedField.
inline ListedFile listed_file_at(const Stored<nlohmann::json>& entry) {
  ListedFile file{.bytes = entry["bytes"].as<std::int64_t>()};
  const auto digits = entry["crc32c"].as<std::string>();
  const char* end = digits.data() + digits.size();
  const bool is_hexadecimal = std::from_chars(digits.data(), end, file.checksum, 16).ptr == end;
  entry["crc32c"].require(is_hexadecimal && digits.size() == 8, "8 hexadecimal digits");
  return file;
}

/// A fault is a DamagedField.
inline Label label_at(const Stored<nlohmann::json>& manifest) {
  Label label{manifest["attempt"].value_or(std::string{}), manifest["finite"].value_or(true)};
  for (const auto& name : manifest["added"].items()) {
    label.added.push_back(name.as<std::string>());
    name.require(is_listable(label.added.back()), "a path within the checkpoint");
  }
  return label;
}

/// `folder` is for messages.
inline Manifest parse_manifest(std::string_view text, const std::filesystem::path& folder) {
  nlohmann::json json;
  try {
    json = parse_json("checkpoint", manifest_name, text);
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    refuse(folder, fmt::format("is corrupt: {}", message.substr(message.find(manifest_name))));
  }
  if (!json.is_object() || json["format"] != std::string{format_name}) {
    refuse(folder,
           fmt::format("is not a checkpoint: its {} does not have the format \"{}\"", manifest_name, format_name));
  }
  const Stored stored{json};
  Manifest manifest;
  try {
    const auto version = stored["format_version"].value_or<std::int64_t>(0);
    if (version == 0) refuse_file(folder, manifest_name, "has no format_version");
    if (version > format_version) {
      fail<NewerFormat>("checkpoint",
                        "'{}' has a newer format: its {} gives version {}, and this torchtally reads up to {}",
                        printable(folder.string()), manifest_name, version, format_version);
    }
    if (!stored["files"].is_present()) refuse_file(folder, manifest_name, "has no list of files");
    for (const auto& [name, entry] : stored["files"].members()) {
      if (!is_listable(name)) refuse_file(folder, manifest_name, fmt::format("has a wrong name, '{}'", excerpt(name)));
      manifest.files[name] = listed_file_at(entry);
    }
    manifest.label = label_at(stored);
  } catch (const DamagedField& error) {
    refuse_file(folder, manifest_name, fmt::format("is damaged at {}", error.what()));
  }
  return manifest;
}

/// Follows links. Not knowing is an IoError.
inline std::filesystem::file_type type_of(const std::filesystem::path& path) {
  std::error_code error;
  const auto type = std::filesystem::status(path, error).type();
  if (error && type != std::filesystem::file_type::not_found) fail_on_file("read", path, error);
  return type;
}

inline std::uint32_t checksum_of(const File& file, std::int64_t bytes) {
  constexpr std::int64_t piece_bytes = 256 << 10;  // Stays in the processor's cache.
  std::string piece;
  std::uint32_t checksum = 0;
  for (std::int64_t offset = 0; offset < bytes; offset += piece_bytes) {
    piece.resize(static_cast<std::size_t>(std::min(piece_bytes, bytes - offset)));
    file.read(offset, std::as_writable_bytes(std::span{piece}));
    checksum = crc32c(piece, checksum);
  }
  return checksum;
}

/// A folder without a sound manifest is an InputError.
inline Manifest read_manifest(const std::filesystem::path& folder) {
  using enum std::filesystem::file_type;
  if (const auto type = type_of(folder); type != directory) {
    refuse(folder, type == not_found ? "does not exist" : "is not a checkpoint: expected a folder, got a file");
  }
  if (type_of(folder / manifest_name) != regular) {
    refuse(folder, fmt::format("is not a checkpoint: {} is missing", manifest_name));
  }
  const auto list = File::open(folder / manifest_name);
  if (list.size() > max_manifest_bytes) {
    refuse_file(folder, manifest_name, fmt::format("is larger than the limit of {} bytes", max_manifest_bytes));
  }
  return parse_manifest(list.read_text(0, list.size()), folder);
}

/// The quick half of a check: the manifest is sound, and each file is there with its size.
inline Manifest check_sizes(const std::filesystem::path& folder) {
  Manifest manifest = read_manifest(folder);
  for (const auto& [name, listed] : manifest.files) {
    if (type_of(folder / name) != std::filesystem::file_type::regular) refuse_file(folder, name, "is missing");
    if (const std::int64_t bytes = File::open(folder / name).size(); bytes != listed.bytes) {
      refuse_file(folder, name,
                  fmt::format("{}: expected {} bytes, got {}", bytes < listed.bytes ? "is cut off" : "is too long",
                              listed.bytes, bytes));
    }
  }
  return manifest;
}

/// The slow half, which reads every byte.
inline void check_contents(const std::filesystem::path& folder, const Manifest& manifest) {
  for (const auto& [name, listed] : manifest.files) {
    if (const auto checksum = checksum_of(File::open(folder / name), listed.bytes); checksum != listed.checksum) {
      refuse_file(folder, name,
                  fmt::format("has the wrong checksum: expected {:08x}, got {:08x}", listed.checksum, checksum));
    }
  }
}

}  // namespace torchtally::detail::checkpoints
