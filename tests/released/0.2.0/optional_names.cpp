// Uses what torchtally 0.2.0 added to the optional components, and exits with 1 on a wrong result. It contacts no
// server. Only the trackers that need libcurl have gained a name.

#include <torchtally/trackers/mlflow.hpp>

namespace tt = torchtally;

int main() {
  const tt::MlflowTracker tracker{tt::MlflowOptions{.uri = "http://mlflow.invalid", .timeout = 5, .workspace = "team"}};
  return tracker.sync_options().at("workspace") == "team" ? 0 : 1;
}
