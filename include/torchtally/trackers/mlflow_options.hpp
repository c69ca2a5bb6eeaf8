#pragma once

#include <filesystem>
#include <string>

// Kept for programs written against 0.1, which may take these names from this header.
#include "torchtally/core/json.hpp"
#include "torchtally/core/tracker.hpp"

namespace torchtally {

/// The options of an MlflowTracker. An option that is left empty is read from the environment variable that its comment
/// names, when the tracker is constructed.
struct MlflowOptions {
  /// The server's http or https address, with no query; there is no default. Redirections are not followed.
  /// From MLFLOW_TRACKING_URI.
  std::string uri{};
  /// The experiment's name. It is created if the server has none of that name. With neither a name nor an id, the run
  /// goes to the server's default experiment. From MLFLOW_EXPERIMENT_NAME, unless `experiment_id` is set.
  std::string experiment{};
  /// The id of an existing experiment. If `experiment` is set too, both must mean the same experiment.
  /// From MLFLOW_EXPERIMENT_ID, unless `experiment` is set.
  std::string experiment_id{};
  /// The name of a new run. If it is empty, the arguments' `run_name` is used, or else the name of `output_dir`.
  std::string run_name{};
  /// The id of an existing run to continue. From MLFLOW_RUN_ID, which only the first tracker of a process takes.
  std::string run_id{};
  /// The user for basic authentication. With a password, it wins over a token.
  /// From MLFLOW_TRACKING_USERNAME, unless `token` is set.
  std::string username{};
  /// The user's password, which appears in no warning and no file. From MLFLOW_TRACKING_PASSWORD, unless `token` is
  /// set.
  std::string password{};
  /// A bearer token, which appears in no warning and no file. From MLFLOW_TRACKING_TOKEN.
  std::string token{};
  /// A file or folder with the certificate authorities to trust. From MLFLOW_TRACKING_SERVER_CERT_PATH.
  std::filesystem::path server_cert_path{};
  /// A PEM file with the client's certificate and its key. From MLFLOW_TRACKING_CLIENT_CERT_PATH.
  std::filesystem::path client_cert_path{};
  /// Accepts any certificate of the server, and so cannot be combined with `server_cert_path`. Setting
  /// MLFLOW_TRACKING_INSECURE_TLS to true or 1 also turns it on.
  bool insecure_tls = false;
  /// Seconds to wait for one answer before asking again: above 0, and at most 86,400.
  double timeout = 60;
  /// The workspace that holds the experiment, on a server that has workspaces. From MLFLOW_WORKSPACE.
  std::string workspace{};
};

}  // namespace torchtally
