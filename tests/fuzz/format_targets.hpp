#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "harness.hpp"
#include "support/safetensors.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"

namespace fuzz {

namespace st = detail::safetensors;

template <class Number>
std::string bytes_of(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.begin(), bytes.end()};
}

inline std::string safetensors_file(std::string_view header, std::string_view data) {
  return bytes_of(std::uint64_t{header.size()}).append(header).append(data);
}

/// A header and its data; and the same bytes as a whole file.
inline bool safetensors_header(std::string_view input) {
  const fs::path path = empty_folder() / "model.safetensors";
  support::write_file(path, input);
  unless_refused([&] { return support::all_data(path); });

  const auto [text, data] = halves(input);
  support::write_file(path, safetensors_file(text, data));
  const auto tensors = unless_refused([&] { return support::all_data(path); });
  if (!tensors) return false;
  require(*tensors == data);
  const std::string encoded = st::encode_header(st::parse_header(text, std::ssize(data), path), path);
  require(st::encode_header(st::parse_header(encoded.substr(8), std::ssize(data), path), path) == encoded);
  return true;
}

inline bool safetensors_index(std::string_view input) {
  const fs::path& folder = empty_folder();
  for (const char* name : {"a", "b"}) {
    const auto header = fmt::format(R"({{"{}":{{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}}})", name);
    support::write_file(folder / fmt::format("{}.safetensors", name), safetensors_file(header, name));
  }
  support::write_file(folder / "model.safetensors.index.json", input);
  const auto data = unless_refused([&] { return support::all_data(folder); });
  if (!data) return false;
  std::string wanted;  // Each tensor holds its own name.
  const auto index = nlohmann::json::parse(input);
  for (const auto& entry : index.at("weight_map").items()) wanted += entry.key();
  require(std::ranges::is_permutation(*data, wanted));
  return true;
}

inline bool checkpoint_manifest(std::string_view input) {
  namespace checkpoints = detail::checkpoints;
  const fs::path folder = checkpoints::folder_for(empty_folder(), 1);
  support::write_file(folder / "sub/digits", "123456789");
  support::write_file(folder / checkpoints::manifest_name, input);
  const auto found = unless_refused([&] { return checkpoints::newest_good(folder.parent_path(), [](const auto&) {}); });
  require(!found || *found == folder);

  const auto manifest = unless_refused([&] { return checkpoints::parse_manifest(input, folder); });
  if (!manifest) return false;
  require(checkpoints::parse_manifest(checkpoints::encode_manifest(*manifest), folder) == *manifest);
  const decltype(manifest->files) truth{{"sub/digits", {.bytes = 9, .checksum = 0xE3069283}}};
  require(found.has_value() == (manifest->files.empty() || manifest->files == truth));
  return found.has_value();
}

inline bool lenient_json(std::string_view input) {
  const auto parse = [](std::string_view text, bool lenient) {
    return detail::parse_json<nlohmann::ordered_json>("fuzz", "input", text, {.lenient = lenient}).dump();
  };
  require(std::ranges::count(detail::to_strict_json(input), '\n') == std::ranges::count(input, '\n'));
  const auto strict = unless_refused([&] { return parse(input, false); });
  const auto lenient = unless_refused([&] { return parse(input, true); });
  if (strict) {
    require(strict == lenient && *strict == nlohmann::ordered_json::parse(input).dump());
    require(parse(detail::to_strict_json(input), false) == *strict);
  }
  if (strict) require(input.find_first_not_of('\0', input.find('\0')) == std::string_view::npos, "nothing goes unread");
  if (lenient) require(parse(*lenient, false) == *lenient);
  return lenient.has_value();
}

inline std::string as_utf16(std::string_view utf8) {
  return "\xFF\xFE" + detail::convert_text(utf8, "UTF-8", "UTF-16LE").text;
}

inline bool text_file(std::string_view input) {
  const fs::path path = empty_folder() / "text";
  support::write_file(path, input);
  const auto text = unless_refused([&] { return detail::read_text("fuzz", path); });
  if (!text) return false;
  require(detail::is_utf8(*text) && text->find('\r') == std::string::npos && text->find('\0') == std::string::npos);

  std::string lines;
  detail::TextReader reader{"fuzz", path};
  detail::for_each_line(reader, [&](std::string_view line, std::int64_t) { lines.append(line) += '\n'; });
  require(lines == (text->empty() || text->ends_with('\n') ? *text : *text + '\n'));

  support::write_file(path, as_utf16(*text));
  require(detail::read_text("fuzz", path) == *text);
  return true;
}

}  // namespace fuzz
