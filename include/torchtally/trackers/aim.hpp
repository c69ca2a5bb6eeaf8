#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "torchtally/core/json.hpp"
#include "torchtally/core/output_folder.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/boxed.hpp"

namespace torchtally {

namespace detail {
struct Server;
namespace aim {
class Session;
class Writer;
}  // namespace aim
}  // namespace detail

/// The options of an AimTracker.
struct AimOptions {
  /// Where `aim server` listens: aim://host:port, or its http or https address. There is no default.
  std::string uri{};
  /// The experiment to put the run in. If it is empty, the run's experiment is left as the server has it.
  std::string experiment{};
  /// The name that Aim shows. If it is empty, a new run takes the arguments' `run_name`, or else the name of
  /// `output_dir`, and a run given by `run_id` keeps its name.
  std::string run_name{};
  /// The hash of an existing run to continue, in lower-case hexadecimal digits.
  std::string run_id{};
  /// A file or folder with the certificate authorities to trust. If it is empty, it is read from the environment
  /// variable `__AIM_CLIENT_SSL_CERTIFICATES_FILE__`. With a certificate, aim:// means https.
  std::filesystem::path server_cert_path{};
  /// Seconds to wait for one answer before asking again: above 0, and at most 86,400.
  double timeout = 60;
};

/// Sends a run to `aim server`: numbers as metrics, and the arguments, metadata, texts and final status as the
/// parameters `hparams`, `metadata`, `text` and `status`. A program that includes this header links torchtally::curl.
///
///     trainer.add_tracker(tt::AimTracker{{.uri = "aim://127.0.0.1:53800", .experiment = "demo"}});
///
/// A resume in the same `output_dir` continues the same Aim run. The protocol is Aim's internal one, tested
/// against 3.29.
class AimTracker : public detail::BatchTracker {
 public:
  /// Throws an InputError if there is no valid address, the certificate does not exist, or an option is outside its
  /// limits. The server is first asked when the run begins.
  explicit AimTracker(AimOptions options = {});

  /// Gives "aim", the tracker's name in config files and warnings.
  [[nodiscard]] std::string name() const override { return "aim"; }
  /// Buffered, with a second between batches and a heartbeat after 30 seconds without a record. A full queue drops its
  /// oldest record, so training never waits.
  [[nodiscard]] Delivery delivery() const override;
  /// The options `experiment`, `run_name` and `run_id`, by which `torchtally sync` finds the same run.
  [[nodiscard]] nlohmann::json sync_options() const override;

 private:
  using Json = nlohmann::json;

  void open() override;
  void send(std::span<const Record> records) override;
  void close(RunStatus status) override;

  template <class Fill>
  void write_with(const Fill& fill);

  AimOptions options_;
  detail::Boxed<detail::Server> server_;
  std::string hash_;
  std::shared_ptr<detail::aim::Session> session_;
  /// The run that the session was made for, while begin() has not succeeded.
  std::string session_run_;
  std::shared_ptr<detail::aim::Writer> writer_;
  std::int64_t last_timestamp_ = 0;
};

}  // namespace torchtally

#include "torchtally/trackers/aim.ipp"
