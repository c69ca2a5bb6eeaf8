#include "sync.hpp"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "torchtally/config/monitor.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/detail/text.hpp"
#include "torchtally/trackers/prometheus.hpp"
#include "torchtally/trackers/sync.hpp"
#include "torchtally/trackers/tensorboard.hpp"
#include "torchtally/trackers/wandb.hpp"
#ifdef TORCHTALLY_TOOL_HAS_CURL
#include "torchtally/trackers/aim.hpp"
#include "torchtally/trackers/mlflow.hpp"
#endif

namespace tool {
namespace {

namespace tt = torchtally;
using Trackers = std::vector<std::shared_ptr<tt::Tracker>>;

/// Makes trackers from the command line and, where that is silent, from what the live run's were given.
class Chooser {
 public:
  explicit Chooser(const SyncArguments& arguments)
      : arguments_(arguments), run_(tt::detail::read_manifest(arguments.folder).value_or(tt::detail::RunManifest{})) {}

  [[nodiscard]] Trackers trackers() const {
    Trackers all;
    if (arguments_.csv)
      all.push_back(std::make_shared<tt::CsvTracker>(tt::CsvOptions{.path = file("csv", *arguments_.csv)}));
    if (arguments_.tensorboard) {
      all.push_back(std::make_shared<tt::TensorBoardTracker>(
          tt::TensorBoardOptions{.path = file("tensorboard", *arguments_.tensorboard),
                                 .run_name = option("tensorboard", "run_name", arguments_.run_name)}));
    }
    if (arguments_.prometheus) {
      all.push_back(std::make_shared<tt::PrometheusTracker>(
          tt::PrometheusOptions{.path = file("prometheus", *arguments_.prometheus),
                                .run_name = option("prometheus", "run_name", arguments_.run_name)}));
    }
    if (arguments_.wandb) all.push_back(std::make_shared<tt::WandbTracker>(wandb_options()));
    add_servers(all);
    if (all.empty())
      tt::detail::fail("sync", "name a tracker: --mlflow, --aim, --tensorboard, --wandb, --csv or --prometheus");
    return all;
  }

  /// What the live run's Monitors let through, so that a sync adds to what its trackers got.
  [[nodiscard]] tt::RecordFilter filter() const {
    std::vector<tt::RecordFilter> filters;
    filters.reserve(run_.monitors.size());
    for (const nlohmann::json& flags : run_.monitors) filters.push_back(tt::Monitor::from_config(flags).filter());
    return [filters](tt::Record& record) {
      return std::ranges::all_of(filters, [&](const tt::RecordFilter& each) { return each(record); });
    };
  }

 private:
  [[nodiscard]] std::string stored_name(const std::string& tracker) const {
    return tt::detail::name_for_tracker(tracker, arguments_.number - 1);
  }

  [[nodiscard]] std::string option(const std::string& tracker, const std::string& key,
                                   const std::string& given = "") const {
    const nlohmann::json::json_pointer place{"/" + stored_name(tracker) + "/" + key};
    return given.empty() && run_.trackers.contains(place) ? tt::detail::plain_text(run_.trackers.at(place)) : given;
  }

  [[nodiscard]] tt::WandbOptions wandb_options() const {
    tt::WandbOptions options{.project = option("wandb", "project", arguments_.project),
                             .entity = option("wandb", "entity"),
                             .run_name = option("wandb", "run_name", arguments_.run_name),
                             .group = option("wandb", "group"),
                             .path = file("wandb", *arguments_.wandb)};
    const nlohmann::json& stored = tt::detail::member_of(run_.trackers, stored_name("wandb"));
    for (const auto& tag : tt::detail::member_of(stored, "tags")) options.tags.push_back(tt::detail::plain_text(tag));
    return options;
  }

  /// Files are written anew, which must not happen under a run that is still adding to them.
  [[nodiscard]] std::string file(const std::string& tracker, const std::string& path) const {
    if (path.empty() && !run_.status && arguments_.status.empty() && run_.trackers.contains(stored_name(tracker))) {
      tt::detail::fail("sync",
                       "the run has not ended, and may still be writing its {} output; give --{} another "
                       "path, or --status if the run is dead",
                       tracker, tracker);
    }
    return path;
  }

#ifdef TORCHTALLY_TOOL_HAS_CURL
  void add_servers(Trackers& all) const {
    if (arguments_.mlflow) {
      all.push_back(std::make_shared<tt::MlflowTracker>(
          tt::MlflowOptions{.uri = *arguments_.mlflow,
                            .experiment = option("mlflow", "experiment", arguments_.experiment),
                            .experiment_id = arguments_.experiment.empty() ? option("mlflow", "experiment_id") : "",
                            .run_name = option("mlflow", "run_name", arguments_.run_name),
                            .run_id = option("mlflow", "run_id", arguments_.run_id),
                            .timeout = arguments_.timeout,
                            .workspace = option("mlflow", "workspace")}));
    }
    if (arguments_.aim) {
      all.push_back(std::make_shared<tt::AimTracker>(
          tt::AimOptions{.uri = *arguments_.aim,
                         .experiment = option("aim", "experiment", arguments_.experiment),
                         .run_name = option("aim", "run_name", arguments_.run_name),
                         .run_id = option("aim", "run_id", arguments_.run_id),
                         .timeout = arguments_.timeout}));
    }
  }
#else
  void add_servers(Trackers& /*all*/) const {
    if (arguments_.mlflow || arguments_.aim) {
      tt::detail::fail("sync", "MLflow and Aim need libcurl: install it (libcurl4-openssl-dev) and build again");
    }
  }
#endif

  const SyncArguments& arguments_;
  tt::detail::RunManifest run_;
};

}  // namespace

bool sync(const SyncArguments& arguments) {
  const Chooser chooser{arguments};
  tt::SyncOptions options{.number = arguments.number, .patience = arguments.timeout, .filter = chooser.filter()};
  for (const auto status : {tt::RunStatus::finished, tt::RunStatus::failed, tt::RunStatus::killed}) {
    if (arguments.status == to_string(status)) options.status = status;
  }
  bool is_complete = true;
  for (const auto& tracker : chooser.trackers()) {
    try {
      const tt::TrackerReport report = tt::sync_run(arguments.folder, *tracker, options);
      fmt::print("{}: {} of {} records are there{}\n", report.name, report.delivered,
                 report.delivered + report.undelivered,
                 report.ended ? "" : "; the run has no final status, and is left open (see --status)");
      is_complete = is_complete && report.undelivered == 0;
    } catch (const tt::IoError& error) {  // The other trackers may still work.
      fmt::print(stderr, "{}\n", error.what());
      is_complete = false;
    }
  }
  return is_complete;
}

}  // namespace tool
