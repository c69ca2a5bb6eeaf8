#include "input/replaced_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <system_error>
#include <utility>

#include "torchtally/core/error.hpp"

namespace finetune {
namespace {

namespace fs = std::filesystem;

bool have_same_bytes(const fs::path& one, const fs::path& other) {
  std::ifstream first{one, std::ios::binary};
  std::ifstream second{other, std::ios::binary};
  using Bytes = std::istreambuf_iterator<char>;
  return first && second && std::equal(Bytes{first}, Bytes{}, Bytes{second}, Bytes{});
}

}  // namespace

ReplacedFiles::ReplacedFiles(fs::path folder, const std::vector<std::string>& names) : folder_(std::move(folder)) {
  std::error_code error;
  for (int number = 1; kept_in_.empty() || fs::exists(kept_in_, error); ++number) {
    kept_in_ = fs::path{folder_} += fmt::format("-replaced-{}", number);
  }
  for (const std::string& name : names) {
    if (!fs::is_regular_file(folder_ / name, error)) continue;
    fs::create_directory(kept_in_, error);
    // A link takes no room, and the new file does not write into the old one.
    if (!error) fs::create_hard_link(fs::canonical(folder_ / name), kept_in_ / name, error);
    if (error) fs::copy_file(folder_ / name, kept_in_ / name, error);
    if (error) {
      throw torchtally::IoError{fmt::format("[finetune] cannot keep '{}' before it is replaced: {}",
                                            torchtally::printable((folder_ / name).string()), error.message())};
    }
    names_.push_back(name);
  }
}

std::optional<fs::path> ReplacedFiles::settle() const {
  const auto is_unchanged = [this](const std::string& name) {
    return have_same_bytes(folder_ / name, kept_in_ / name);
  };
  if (!std::ranges::all_of(names_, is_unchanged)) return kept_in_;
  std::error_code ignored;
  for (const std::string& name : names_) fs::remove(kept_in_ / name, ignored);
  if (!names_.empty()) fs::remove(kept_in_, ignored);
  return std::nullopt;
}

}  // namespace finetune
