// The torchtally command. Exit codes: 0 done; 1 not all of the work could be done, or a run failed a check; 2 bad
// input.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "compare.hpp"
#include "sync.hpp"
#include "table.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/version.hpp"
#include "views.hpp"

namespace {

void describe_sync(CLI::App& app, tool::SyncArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("sync", "Send a run's metrics.jsonl to trackers. Doing it twice adds nothing.");
  command->add_option("DIR", arguments.folder, "The run's output folder")->required();
  const auto add_tracker = [&](const char* flag, std::optional<std::string>& target, const char* type,
                               const char* help) {
    command->add_option_function<std::string>(
               flag, [&target](const std::string& value) { target = value; }, help)
        ->expected(0, 1)
        ->type_name(type)
        ->group("Trackers");
  };
  add_tracker("--mlflow", arguments.mlflow, "[URI]", "An MLflow server; by default MLFLOW_TRACKING_URI");
  add_tracker("--aim", arguments.aim, "URI", "An Aim server, as aim://host:port");
  add_tracker("--tensorboard", arguments.tensorboard, "[FOLDER]", "Event files; by default in DIR/tensorboard");
  add_tracker("--wandb", arguments.wandb, "[FOLDER]", "A log that `wandb sync` uploads; by default in DIR/wandb");
  add_tracker("--csv", arguments.csv, "[FILE]", "A table; by default DIR/metrics.csv");
  add_tracker("--prometheus", arguments.prometheus, "[FILE]", "The last values; by default DIR/metrics.prom");
  command->add_option("--experiment", arguments.experiment, "By default the one that the run was given");
  command->add_option("--project", arguments.project, "For --wandb; by default the one that the run was given");
  command->add_option("--run-name", arguments.run_name, "By default the one that the run was given");
  command->add_option("--run-id", arguments.run_id, "An existing run on the server to add to");
  command->add_option("--status", arguments.status, "The final status, if the run's process died before it wrote one")
      ->check(CLI::IsMember({"finished", "failed", "killed"}));
  command->add_option("--number", arguments.number, "Which tracker to stand in for, if the run had several of a kind")
      ->check(CLI::Range(1, 1000));
  command->add_option("--timeout", arguments.timeout, "Seconds to wait for an answer, and to keep trying")
      ->check(CLI::Range(0.001, 86400.0))
      ->capture_default_str();
}

struct ViewArguments {
  std::string folder;
  std::string file;
  bool as_json = false;
  double interval = 1;
};

void describe_views(CLI::App& app, ViewArguments& arguments) {
  const auto add = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("DIR", arguments.folder, "The run's output folder")->required();
    return command;
  };
  add("report", "Write a run's page. The run may have ended, be going or have died.")
      ->add_option("-o,--output", arguments.file, "By default DIR/report.html")
      ->type_name("FILE");
  add("summary", "Print a run's main figures, where its time went, and what to fix.")
      ->add_flag("--json", arguments.as_json, "As train_output.json, without the history");
  add("watch", "Follow a run until it is over.")
      ->add_option("--interval", arguments.interval, "Seconds between looks")
      ->check(CLI::Range(0.01, 3600.0))
      ->capture_default_str();
}

void describe_compare(CLI::App& app, tool::CompareArguments& arguments) {
  CLI::App* command = app.add_subcommand("compare", "Set runs side by side. The first is the baseline.");
  command->add_option("DIR", arguments.folders, "The runs' output folders")->required();
  command->add_option("--against", arguments.against, "Repeats of a candidate; all of DIR then repeat the baseline")
      ->type_name("DIR");
  command->add_option("--html", arguments.html, "Also overlay their curves, by default in compare.html")
      ->type_name("[FILE]");
  command
      ->add_option("--fail-if-slower", arguments.fail_if_slower, "Exit with 1 if a run is surely slower by more, as 5%")
      ->type_name("PERCENT");
}

void describe_table(CLI::App& app, tool::TableArguments& arguments) {
  CLI::App* command = app.add_subcommand("table", "List the runs of a sweep, one row each.");
  command->add_option("DIR", arguments.folders, "The runs' output folders")->required();
  command->add_option("--keys", arguments.keys, "More columns: keys of the logs, the arguments or the metadata")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("KEY,...");
  CLI::Option* sort = command->add_option("--sort", arguments.sort, "Order by this key, the largest first");
  sort->type_name("KEY");
  command->add_flag("--ascending", arguments.is_ascending, "The smallest first")->needs(sort);
  CLI::Option* csv = command->add_flag("--csv", arguments.as_csv, "As CSV, with every key");
  command->add_flag("--json", arguments.as_json, "As a list of objects, with every key")->excludes(csv);
}

/// In reverse, as CLI11 wants them. A folder after --html is a run, and not the page's name.
std::vector<std::string> words_of(int argc, char** argv) {
  std::vector<std::string> words;
  for (int i = argc - 1; i > 0; --i) {
    std::error_code ignored;
    const bool has_no_file =
        words.empty() || words.back().starts_with('-') || std::filesystem::is_directory(words.back(), ignored);
    words.emplace_back(argv[i]);
    if (words.back() == "--html" && has_no_file) words.back() += "=compare.html";
  }
  return words;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    CLI::App app{"Works on the output folders of training runs.", "torchtally"};
    app.set_version_flag("--version", TORCHTALLY_VERSION);
    app.require_subcommand(1);
    tool::SyncArguments sync_arguments;
    ViewArguments view;
    tool::CompareArguments compare_arguments;
    tool::TableArguments table_arguments;
    describe_views(app, view);
    describe_compare(app, compare_arguments);
    describe_table(app, table_arguments);
    describe_sync(app, sync_arguments);
    try {
      app.parse(words_of(argc, argv));
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    if (app.got_subcommand("report")) return tool::report(view.folder, view.file);
    if (app.got_subcommand("summary")) return tool::summary(view.folder, view.as_json);
    if (app.got_subcommand("watch")) return tool::watch(view.folder, view.interval);
    if (app.got_subcommand("compare")) return tool::compare(compare_arguments);
    if (app.got_subcommand("table")) return tool::table(table_arguments);
    return tool::sync(sync_arguments) ? 0 : 1;
  } catch (const torchtally::InputError& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", torchtally::detail::printable(error.what()));
    return 1;
  }
}
