#include "compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <span>
#include <string_view>
#include <utility>

#include "printing.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/report/detail/comparison.hpp"
#include "torchtally/report/detail/page.hpp"
#include "torchtally/report/detail/steady_from_records.hpp"

namespace tool {
namespace {

namespace tt = torchtally;
using tt::detail::printable;
using tt::detail::RunGroup;
using tt::detail::SpeedVerdict;
using tt::detail::StoredRun;
using tt::detail::TextRows;

double fraction_from(const std::string& given) {
  std::string_view text = given;
  if (text.ends_with('%')) text.remove_suffix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  double percent = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), percent);
  // A bare 0.05 could be meant either way.
  const bool is_unclear = !given.ends_with('%') && percent > 0 && percent < 1;
  if (error != std::errc{} || end != text.data() + text.size() || !(percent >= 0 && percent <= 100) || is_unclear) {
    tt::detail::fail("torchtally", "--fail-if-slower needs a percentage from 0 to 100, such as 5%, got '{}'",
                     printable(given));
  }
  return percent / 100;
}

std::vector<StoredRun> read_runs(const CompareArguments& arguments) {
  std::vector<std::string> folders = arguments.folders;
  folders.insert(folders.end(), arguments.against.begin(), arguments.against.end());
  if (folders.size() < 2) tt::detail::fail("torchtally", "compare needs at least two runs, got one");
  std::vector<StoredRun> runs;
  std::vector<std::string> names;
  for (const std::string& folder : folders) {
    const StoredRun& run = runs.emplace_back(tt::detail::read_run_to_compare(folder));
    names.push_back(run.name);
    print_notes(run);
  }
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (std::ranges::count(names, names[i]) > 1) runs[i].name = folders[i];
  }
  return runs;
}

std::vector<RunGroup> groups_of(std::span<const StoredRun> runs, const CompareArguments& arguments) {
  std::vector<RunGroup> groups;
  const auto add = [&](std::span<const StoredRun> repeats, const char* role) {
    groups.push_back({repeats.size() == 1 ? repeats.front().name : role, repeats});
  };
  if (arguments.against.empty()) {
    for (const StoredRun& run : runs) add({&run, 1}, "");
  } else {
    add(runs.first(arguments.folders.size()), "baseline");
    add(runs.last(arguments.against.size()), "candidate");
  }
  return groups;
}

std::vector<std::string> headings_of(std::span<const RunGroup> groups) {
  const RunGroup* fastest = tt::detail::fastest_of(groups);
  std::vector<std::string> headings;
  for (const RunGroup& group : groups) headings.push_back(group.name + (&group == fastest ? " (best)" : ""));
  return headings;
}

}  // namespace

int compare(const CompareArguments& arguments) {
  std::optional<double> most_slower;
  if (arguments.fail_if_slower) most_slower = fraction_from(*arguments.fail_if_slower);
  const std::vector<StoredRun> runs = read_runs(arguments);
  const std::vector<RunGroup> groups = groups_of(runs, arguments);
  const std::vector<std::string> headings = headings_of(groups);
  TextRows figures = tt::detail::compared_figures(groups);
  if (const TextRows causes = tt::detail::causes_of_differences(groups); !causes.empty()) {
    figures.insert(figures.end(), {{}, {"Where a step's time differs:"}});
    figures.insert(figures.end(), causes.begin(), causes.end());
  }
  const TextRows differences = tt::detail::differing_settings(groups);

  TextRows rows{headings};
  rows[0].insert(rows[0].begin(), "");
  rows.insert(rows.end(), figures.begin(), figures.end());
  rows.insert(rows.end(), {{}, {differences.empty() ? "No setting differs." : "Settings that differ:"}});
  rows.insert(rows.end(), differences.begin(), differences.end());
  std::string text = table_text(rows) + '\n';

  bool has_failed = false;
  nlohmann::json verdicts = nlohmann::json::array();
  for (const RunGroup& group : std::span{groups}.subspan(1)) {
    const SpeedVerdict verdict = tt::detail::SpeedJudge{groups.front(), group, most_slower}.verdict();
    has_failed = has_failed || verdict.result == SpeedVerdict::Result::failed;
    verdicts.push_back(nlohmann::json::array({verdict.result_name(), verdict.text()}));
    text += printable(verdict.text()) + '\n';
  }
  fmt::print("{}", text);
  if (!arguments.html.empty()) {
    nlohmann::json data{{"title", fmt::format("{} runs compared", runs.size())}};
    data["baseline"] = groups.front().name;
    data["headings"] = headings;
    data["figures"] = figures;
    data["differences"] = differences;
    data["verdicts"] = verdicts;
    tt::detail::write_page(arguments.html, runs, std::move(data), text);
    fmt::print("\n{}\n", printable(arguments.html));
  }
  return has_failed ? 1 : 0;
}

}  // namespace tool
