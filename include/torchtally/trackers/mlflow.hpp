#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "torchtally/core/json.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/boxed.hpp"
#include "torchtally/trackers/mlflow_options.hpp"

namespace torchtally {

namespace detail {
struct Server;
namespace mlflow {
class Client;
class Sender;
struct Item;
}  // namespace mlflow
}  // namespace detail

/// Sends a run to an MLflow server: numbers as metrics, texts as tags, and the arguments and metadata as parameters.
/// A program that includes this header links torchtally::curl.
///
///     trainer.add_tracker(tt::MlflowTracker{{.uri = "http://127.0.0.1:5000", .experiment = "demo"}});
///
/// A resume in the same `output_dir` continues the same MLflow run. MLflow cannot forget a point, so the steps that a
/// resume does again appear twice, and a parameter that changed becomes the tag `changed.<name>`. A key that MLflow
/// might refuse is made safe, and texts are cut at 5,000 characters. If the server refuses one point, the other points
/// still arrive.
class MlflowTracker : public detail::BatchTracker {
 public:
  /// Fills empty options from the environment. Throws an InputError if there is no valid address, a certificate does
  /// not exist, or an option is outside its limits. The server is first asked when the run begins.
  explicit MlflowTracker(MlflowOptions options = {});

  /// Gives "mlflow", the tracker's name in config files and warnings.
  [[nodiscard]] std::string name() const override { return "mlflow"; }
  /// Buffered, with half a second between batches. A full queue drops its oldest record, so training never waits.
  [[nodiscard]] Delivery delivery() const override;
  /// The workspace, and the experiment's and the run's names and ids, by which `torchtally sync` finds the same run.
  /// The address and the credentials are left out.
  [[nodiscard]] nlohmann::json sync_options() const override;

 private:
  using Json = nlohmann::json;
  using Item = detail::mlflow::Item;
  using Sender = detail::mlflow::Sender;

  void open() override;
  void send(std::span<const Record> records) override;
  void close(RunStatus status) override;

  std::string experiment_id();
  Json find_or_create_run();
  void describe_run(const Json& existing);
  void queue(std::span<const Record> records);
  void send_texts();
  void try_to_send_texts();
  bool is_on_server(const Item& point);

  MlflowOptions options_;
  detail::Boxed<detail::Server> server_;
  std::string system_prefix_ = "system/";
  std::shared_ptr<detail::mlflow::Client> client_;
  std::string run_id_;
  std::shared_ptr<Sender> metrics_;
  std::shared_ptr<Sender> params_;
  std::shared_ptr<Sender> tags_;
  /// How many records of the batch the senders have been given.
  std::size_t queued_ = 0;
  /// The run's status and end time, as they were found on the server.
  std::string status_;
  std::int64_t end_time_ = 0;
  std::int64_t last_timestamp_ = 0;
  /// The keys that the run had before a replay, each with the timestamps and steps of its points once they were needed.
  std::map<std::string, std::optional<std::set<std::pair<std::int64_t, std::int64_t>>>> history_;
};

}  // namespace torchtally

#include "torchtally/trackers/mlflow.ipp"
