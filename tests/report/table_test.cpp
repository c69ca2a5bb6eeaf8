// torchtally table.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <regex>
#include <sstream>

#include "folders.hpp"
#include "torchtally/trackers/detail/csv_text.hpp"

namespace table_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;

struct Sweep : support::Folders {
  Sweep() {
    for (const int rows : {8, 32, 16, 64}) {
      run.emplace(tt::TrainingArguments{.output_dir = dir / fmt::format("runs/b{}", rows), .logging_steps = 5},
                  script.environment());
      run->add_metadata({{"rows", rows}, {"note", "=1+1, \"quoted\""}});
      run->begin();
      if (rows == 64) {
        run->fail(std::make_exception_ptr(std::runtime_error{"out of memory"}));
        continue;
      }
      for (int step = 1; step <= 10; ++step) {
        run->logs().add_mean("acc", step);
        run->logs()["scale"] = rows == 16 ? std::nan("") : -step * rows;
        script.step(*run, 1, 2, {.samples = rows});
      }
      run->log_evaluation({{"eval_loss", 1.0 / rows}});
      run->end();
    }
  }

  [[nodiscard]] std::string order(const std::string& words) const {
    std::string names;
    for (const json& row : json::parse(torchtally("table runs/* --json " + words, false).text))
      names += row.at("run").get<std::string>() + ' ';
    return names;
  }
};

TEST_CASE_METHOD(Sweep, "a table has a row a run, with the settings that differ and the keys that were asked for") {
  const Result result = torchtally("table --keys acc,scale runs/* --sort steady_samples_per_second");
  CHECK(result.code == 0);
  CHECK(std::regex_replace(result.text, std::regex{"  +"}, "|") ==
        "run|status|global_step|batch.samples_per_step|metadata.rows|steady_samples_per_second|steady_rate_margin|"
        "eval_loss|acc|scale|failure\n"
        "b32|finished|10|32|32|32|0%|0.03125|5.5|-320|-\n"
        "b16|finished|10|16|16|16|0%|0.0625|5.5|NaN|-\n"
        "b8|finished|10|8|8|8|0%|0.125|5.5|-80|-\n"
        "b64|failed|0|-|64|-|-|-|-|-|failed after step 0: exception: out of memory\n");
}

TEST_CASE_METHOD(Sweep, "a table sorts by any key, with the runs that lack it last") {
  CHECK(order("--sort eval_loss --ascending") == "b32 b16 b8 b64 ");
  CHECK(order("--sort rows") == "b64 b32 b16 b8 ");
  CHECK(order("--sort scale") == "b8 b32 b16 b64 ");
  const Result unknown = torchtally("table runs/* --sort nothing");
  CHECK(unknown.code == 2);
  CHECK_THAT(unknown.text, ContainsSubstring("no run has the key 'nothing'"));
  CHECK_THAT(torchtally("table runs/* --keys nothing").text, ContainsSubstring("No run has the key 'nothing'"));
}

TEST_CASE_METHOD(Sweep,
                 "a table for programs has every key, whole numbers, no formula and nothing for what is absent") {
  const json rows = json::parse(torchtally("table runs/b8 runs/b64 --json --keys rows", false).text);
  CHECK(rows.at(0).at("rows") == 8);
  CHECK(rows.at(0).at("step_time_p95") == 1);
  CHECK(!rows.at(1).contains("steady_samples_per_second"));

  std::istringstream text{torchtally("table runs/b8 runs/b64 --csv", false).text};
  const auto read = [&] { return tt::detail::csv::read_row(text).value().cells; };
  const std::array lines{read(), read(), read()};
  const auto cell = [&](std::size_t line, const char* key) {
    return lines.at(line).at(static_cast<std::size_t>(std::ranges::find(lines[0], key) - lines[0].begin()));
  };
  CHECK(cell(1, "scale") == "-80.0");
  CHECK(cell(1, "metadata.note") == "'=1+1, \"quoted\"");
  CHECK(cell(2, "scale").empty());
  CHECK(lines[2].size() == lines[0].size());
}

TEST_CASE_METHOD(Sweep, "a table lists the runs that it can read, and names the other folders") {
  std::filesystem::create_directory(dir / "runs/empty");
  support::write_file(dir / "runs/notes.txt", "to do");
  support::write_file(dir / "runs/junk/metrics.jsonl", "junk\n");
  support::write_file(dir / "runs/b8/train_output.json", "{");
  const Result result = torchtally("table runs/* runs/gone --json", false);
  CHECK(result.code == 0);
  CHECK(json::parse(result.text).size() == 4);
  CHECK(json::parse(result.text).at(3).at("steady_samples_per_second") == 8);
  for (const char* words : {"runs/empty is left out", "runs/notes.txt is left out", "runs/junk is left out",
                            "runs/gone is left out", "b8: A damaged file"}) {
    CHECK_THAT(support::read_file(dir / "complaints"), ContainsSubstring(words));
  }
}

}  // namespace
}  // namespace table_tests
