#pragma once

#include <sys/wait.h>

#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "support/paths.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/report/html_report.hpp"

namespace support {

/// Output folders of runs on a scripted clock, and the torchtally command to look at them.
struct Folders {
  struct Result {
    int code;
    std::string text;
  };

  /// With stderr in the text, or else in the file "complaints".
  [[nodiscard]] Result torchtally(const std::string& words, bool with_stderr = true) const {
    const std::filesystem::path program = build_dir() / "bin/torchtally";
    if (!std::filesystem::exists(program)) SKIP("the torchtally command was not built");
    const std::string line = fmt::format("cd '{}' && '{}' {} >said 2>{}", dir.path().string(), program.string(), words,
                                         with_stderr ? "&1" : "complaints");
    const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
    return {WEXITSTATUS(status), read_file(dir / "said")};
  }

  torchtally::Run& begin(const std::string& name, torchtally::TrainingArguments args = {}) {
    args.output_dir = dir / name;
    if (args.logging_steps == torchtally::TrainingArguments{}.logging_steps) args.logging_steps = 1;
    run.emplace(args, script.environment(device));
    run->add_callback(torchtally::HtmlReport{});
    run->begin();
    return *run;
  }

  void steps(int count, double seconds = 1) {
    for (int step = 0; step < count; ++step) script.step(*run, seconds, 2, {.tokens = 100});
  }

  /// Changes a file of JSON in place.
  template <class Change>
  void edit(const std::string& file, const Change& change) const {
    nlohmann::json content = nlohmann::json::parse(read_file(dir / file));
    change(content);
    write_file(dir / file, content.dump());
  }

  [[nodiscard]] nlohmann::json page_of(const std::string& name) const {
    const std::string html = read_file(dir / name / "report.html");
    const std::size_t start = html.find('>', html.find("<script id=\"data\"")) + 1;
    return nlohmann::json::parse(html.substr(start, html.find("</script>") - start)).at("runs").at(0);
  }

  TempDir dir;
  Script script;
  std::shared_ptr<torchtally::Device> device;
  std::optional<torchtally::Run> run;
};

}  // namespace support
