// The rules of docs/architecture.md on what may include what, checked on the text of include/, src/ and examples/.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>

#include "architecture/source_tree.hpp"

namespace architecture_tests {
namespace {

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

bool is_ipp(const std::string& path) { return path.ends_with(".ipp"); }
bool is_public(const std::string& path) { return !is_ipp(path) && !holds(path, "detail/"); }
bool is_face(const std::string& path) {
  return !is_ipp(path) && starts_with_any(path, {"detail/face/", "torch/detail/face/"});
}
bool is_libtorch(const std::string& header) { return starts_with_any(header, {"torch/", "ATen/", "c10/", "caffe2/"}); }
std::string header_of(const std::string& ipp) { return ipp.substr(0, ipp.size() - 3) + "hpp"; }

/// A file may include its own layer and lower ones. Gives 0 for a path that has no layer.
int layer_of(const std::string& path) {
  if (starts_with_any(path, {"core/", "detail/", "version.hpp"})) return 1;
  if (starts_with_any(path, {"system/", "data/", "groups/", "formats/"})) return 2;
  if (starts_with_any(path, {"callbacks/", "trackers/", "report/"})) return 3;
  if (path.starts_with("config/")) return 4;
  if (path == "core.hpp") return 5;
  if (path.starts_with("torch/")) return 6;
  return path == "torchtally.hpp" ? 7 : 0;
}

/// Fails once for each include of a header of ours that `is_allowed(file, included)` refuses.
template <class Rule>
void check_includes(const Rule& is_allowed) {
  REQUIRE(library().contains("core/callback.hpp"));
  for (const auto& [path, file] : library()) {
    for (const Include& include : file.ours) {
      if (!is_allowed(path, include.path)) FAIL_CHECK(path << " includes " << include.path);
    }
  }
}

/// Reads headers as the preprocessor does with `#pragma once`.
struct Preprocessor {
  bool is_compiled = false;
  std::set<std::string> seen{};
  std::set<std::string> half_read{};
  std::set<std::string> cycles{};
  std::size_t lines = 0;

  void read(const std::string& path) {
    if (!library().contains(path) || !seen.insert(path).second) return;
    const File& file = library().at(path);
    lines += file.code.size();
    half_read.insert(path);
    for (const Include& include : file.ours) {
      if (is_compiled && include.is_header_only) continue;
      // A header's declarations are complete where it includes its bodies.
      if (is_ipp(include.path) && header_of(include.path) == path) half_read.erase(path);
      if (half_read.contains(include.path)) cycles.insert(path + " includes the half-read " + include.path);
      read(include.path);
    }
    half_read.erase(path);
  }
};

bool is_forward_declaration(const std::string& line) {
  if (line.find_first_of("({=") != std::string::npos) return false;
  return line.starts_with("template <") ||
         (starts_with_any(line, {"class ", "struct ", "enum "}) && line.ends_with(';'));
}

}  // namespace

TEST_CASE("architecture: every included header of ours exists") {
  check_includes([](const std::string& /*path*/, const std::string& included) { return library().contains(included); });
}

TEST_CASE("architecture: public and face headers include only public and face headers") {
  check_includes([](const std::string& path, const std::string& included) {
    return !(is_public(path) || is_face(path)) || is_public(included) || is_face(included) || is_ipp(included);
  });
}

TEST_CASE("architecture: only its own header includes an .ipp file") {
  check_includes([](const std::string& path, const std::string& included) {
    return !is_ipp(included) || header_of(included) == path;
  });
}

TEST_CASE("architecture: no file includes a higher layer") {
  for (const auto& [path, file] : library()) {
    if (layer_of(path) == 0) FAIL_CHECK(path << " is in no layer");
  }
  check_includes(
      [](const std::string& path, const std::string& included) { return layer_of(included) <= layer_of(path); });
}

TEST_CASE("architecture: only the torch folder includes LibTorch") {
  for (const auto& [path, file] : library()) {
    if (path.starts_with("torch/") || path == "torchtally.hpp") continue;
    for (const std::string& header : file.others) {
      if (is_libtorch(header)) FAIL_CHECK(path << " includes " << header);
    }
  }
}

TEST_CASE("architecture: only the bodies of Run include the engine") {
  check_includes([](const std::string& path, const std::string& included) {
    if (!included.starts_with("detail/run/") || path == "core/run.ipp" || path.starts_with("detail/run/")) return true;
    return path.starts_with("torch/") &&
           (included == "detail/run/epoch_plan.hpp" || included == "detail/run/resume_settings.hpp");
  });
}

TEST_CASE("architecture: the support folder includes no other internals but the face") {
  check_includes([](const std::string& path, const std::string& included) {
    return !path.starts_with("detail/support/") || !included.starts_with("detail/") ||
           starts_with_any(included, {"detail/support/", "detail/face/"});
  });
}

TEST_CASE("architecture: only the os folder calls the operating system") {
  for (const auto& [path, file] : library()) {
    if (path.starts_with("detail/support/os/")) continue;
    for (const std::string& header : file.others) {
      const bool is_standard = !holds(header, ".");
      const bool is_dependency =
          starts_with_any(header, {"fmt/", "nlohmann/", "curl/", "yaml-cpp/", "mpi.h", "cxxabi.h"});
      if (!is_standard && !is_dependency && !is_libtorch(header)) FAIL_CHECK(path << " includes " << header);
    }
    for (const std::string& line : file.code) {
      if (holds(line, "getenv(")) FAIL_CHECK(path << " reads the environment: " << line);
    }
  }
}

TEST_CASE("architecture: each .ipp file is compiled once in either mode") {
  const Tree sources = read_tree("src");
  for (const auto& [path, file] : library()) {
    if (!is_ipp(path)) continue;
    // The bodies of an optional component are plain `inline`, and belong to neither compiled library.
    const bool is_compiled =
        std::ranges::any_of(file.code, [](const auto& line) { return holds(line, "TORCHTALLY_INLINE"); });
    for (const std::string source : {"core.cpp", "torch.cpp"}) {
      const auto wanted = is_compiled && path.starts_with("torch/") == (source == "torch.cpp") ? 1 : 0;
      const auto found = std::ranges::count(sources.at(source).ours, path, &Include::path);
      if (found != wanted)
        FAIL_CHECK("src/" << source << " includes " << path << " " << found << " times, not " << wanted);
    }
    const auto header = library().find(header_of(path));
    const Include last =
        header == library().end() || header->second.ours.empty() ? Include{} : header->second.ours.back();
    if (last.path != path || last.is_header_only != is_compiled) {
      FAIL_CHECK(header_of(path) << " must include " << path << " last, " << (is_compiled ? "under" : "without")
                                 << " #ifndef TORCHTALLY_COMPILED");
    }
  }
}

TEST_CASE("architecture: in header-only mode no header is included while it is half-read") {
  std::set<std::string> reported;
  for (const auto& [path, file] : library()) {
    if (!is_public(path)) continue;
    Preprocessor preprocessor;
    preprocessor.read(path);
    for (const std::string& cycle : preprocessor.cycles) {
      if (reported.insert(cycle).second) FAIL_CHECK("starting from " << path << ", " << cycle);
    }
  }
}

TEST_CASE("architecture: in compiled mode a callback's header brings in fewer than 1,800 lines of ours") {
  Preprocessor preprocessor{.is_compiled = true};
  preprocessor.read("core/callback.hpp");
  std::string files;
  for (const std::string& path : preprocessor.seen)
    files += path + ": " + std::to_string(library().at(path).code.size()) + "\n";
  INFO(files);
  CHECK(preprocessor.lines < 1800);
}

TEST_CASE("architecture: a header under a detail folder declares no public name") {
  for (const auto& [path, file] : library()) {
    if (is_ipp(path) || is_public(path)) continue;
    std::vector<std::string> open;
    for (const std::string& line : file.code) {
      if (line.starts_with("namespace ") && line.ends_with('{')) {
        open.push_back(line);
      } else if (line.starts_with("}  // namespace") && !open.empty()) {
        open.pop_back();
      } else if (open.size() == 1 && open.front() == "namespace torchtally {") {
        if (line.empty() || line.starts_with('#') || is_forward_declaration(line)) continue;
        FAIL_CHECK(path << " has, outside namespace detail: " << line);
        break;
      }
    }
  }
}

TEST_CASE("architecture: nothing calls remove_all, which crashes beside the LibTorch 2.11 wheel") {
  for (const Tree& tree : {library(), read_tree("examples")}) {
    for (const auto& [path, file] : tree) {
      for (const std::string& line : file.code) {
        if (holds(line, "remove_all(")) FAIL_CHECK(path << " has: " << line);
      }
    }
  }
}

TEST_CASE("architecture: the examples use nothing from detail") {
  for (const auto& [path, file] : read_tree("examples")) {
    for (const std::string& line : file.code) {
      if (holds(line, "::detail") || holds(line, "detail::") || holds(line, "/detail/"))
        FAIL_CHECK("examples/" << path << " has: " << line);
    }
  }
}

TEST_CASE("architecture: NaN and infinity are made and found only in ways that hold under -ffast-math") {
  for (const auto& [path, file] : library()) {
    if (path == "report/detail/assets.hpp") continue;  // JavaScript.
    for (const std::string& line : file.code) {
      for (const char* folded : {"std::isfinite", "std::isnan", "std::isinf", "std::fpclassify", "std::nan",
                                 "quiet_NaN", ">::infinity", " NAN", "INFINITY", "HUGE_VAL"}) {
        if (holds(line, folded)) FAIL_CHECK(path << " needs detail/face/non_finite.hpp for: " << line);
      }
    }
  }
}

TEST_CASE("architecture: every macro begins with TORCHTALLY_") {
  for (const auto& [path, file] : library()) {
    for (const std::string& line : file.code) {
      if (line.starts_with("#define ") && !line.starts_with("#define TORCHTALLY_"))
        FAIL_CHECK(path << " has: " << line);
    }
  }
}

}  // namespace architecture_tests
