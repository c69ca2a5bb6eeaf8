#pragma once

#include <memory>

#include "torchtally/config/detail/components.hpp"
#include "torchtally/config/http_trackers.hpp"

namespace torchtally::detail {

inline std::shared_ptr<Tracker> mlflow_from(const Config& section) {
  MlflowOptions options;
  section.read("uri", options.uri);
  section.read("experiment", options.experiment);
  section.read("experiment_id", options.experiment_id);
  section.read("run_name", options.run_name);
  section.read("run_id", options.run_id);
  section.read("username", options.username);
  section.read("password", options.password);
  section.read("token", options.token);
  section.read("server_cert_path", options.server_cert_path);
  section.read("client_cert_path", options.client_cert_path);
  section.read("insecure_tls", options.insecure_tls);
  section.read("timeout", options.timeout);
  section.read("workspace", options.workspace);
  section.refuse_unknown_keys();
  return std::make_shared<MlflowTracker>(options);
}

inline std::shared_ptr<Tracker> aim_from(const Config& section) {
  AimOptions options;
  section.read("uri", options.uri);
  section.read("experiment", options.experiment);
  section.read("run_name", options.run_name);
  section.read("run_id", options.run_id);
  section.read("server_cert_path", options.server_cert_path);
  section.read("timeout", options.timeout);
  section.refuse_unknown_keys();
  return std::make_shared<AimTracker>(options);
}

inline const bool mlflow_is_registered = (mlflow_factory = &mlflow_from) != nullptr;
inline const bool aim_is_registered = (aim_factory = &aim_from) != nullptr;

}  // namespace torchtally::detail
