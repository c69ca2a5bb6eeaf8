#pragma once

// From MlflowOptions and the environment to a server that can be asked.

#include <mutex>
#include <set>
#include <string>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/trackers/detail/curl.hpp"
#include "torchtally/trackers/detail/server.hpp"
#include "torchtally/trackers/mlflow_options.hpp"

namespace torchtally::detail::mlflow {

inline std::string run_id_from_environment() {
  static std::mutex mutex;
  static std::set<std::string> taken;
  const std::string id = trimmed(option_or_variable("", "MLFLOW_RUN_ID"));
  const std::scoped_lock lock{mutex};
  return taken.insert(id).second ? id : "";
}

inline MlflowOptions with_environment(MlflowOptions options) {
  const auto fill = [](std::string& option, const char* variable) { option = option_or_variable(option, variable); };
  fill(options.uri, "MLFLOW_TRACKING_URI");
  if (options.experiment.empty() && options.experiment_id.empty()) {
    fill(options.experiment, "MLFLOW_EXPERIMENT_NAME");
    fill(options.experiment_id, "MLFLOW_EXPERIMENT_ID");
  }
  if (options.token.empty()) {
    fill(options.username, "MLFLOW_TRACKING_USERNAME");
    fill(options.password, "MLFLOW_TRACKING_PASSWORD");
  }
  fill(options.token, "MLFLOW_TRACKING_TOKEN");
  options.workspace = trimmed(option_or_variable(options.workspace, "MLFLOW_WORKSPACE"));
  options.server_cert_path = option_or_variable(options.server_cert_path.string(), "MLFLOW_TRACKING_SERVER_CERT_PATH");
  options.client_cert_path = option_or_variable(options.client_cert_path.string(), "MLFLOW_TRACKING_CLIENT_CERT_PATH");
  const std::string insecure = option_or_variable("", "MLFLOW_TRACKING_INSECURE_TLS");
  options.insecure_tls =
      options.insecure_tls || insecure == "true" || insecure == "True" || insecure == "TRUE" || insecure == "1";
  if (options.run_id.empty()) options.run_id = run_id_from_environment();
  return options;
}

inline Server server_of(const MlflowOptions& options) {
  Server server{.component = "mlflow",
                .server_cert_path = options.server_cert_path,
                .client_cert_path = options.client_cert_path,
                .insecure_tls = options.insecure_tls,
                .timeout = options.timeout};
  if (options.uri.empty()) fail("mlflow", "it has no server: set uri, or MLFLOW_TRACKING_URI");
  if (options.insecure_tls && !options.server_cert_path.empty()) {
    fail("mlflow", "insecure_tls would ignore server_cert_path; set only one of them");
  }
  if (!options.token.empty()) use_token(server, options.token);
  use_address(server, options.uri, "http://127.0.0.1:5000");
  if (!options.username.empty() && !options.password.empty()) use_password(server, options.username, options.password);
  if (printable(options.workspace) != options.workspace) {
    fail("mlflow", "workspace must hold no control character, got '{}'", printable(options.workspace));
  }
  if (!options.workspace.empty()) server.headers.push_back("X-MLFLOW-WORKSPACE: " + options.workspace);
  validate(server);
  return server;
}

}  // namespace torchtally::detail::mlflow
