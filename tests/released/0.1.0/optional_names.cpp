// Uses the public names of torchtally 0.1.0 that need libcurl, yaml-cpp or MPI, and exits with 1 on a wrong result.
// It needs no LibTorch and contacts no server. MpiGroup is always linked, and runs under `mpirun PROGRAM mpi`.

#include <array>
#include <concepts>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include <torchtally/config/http_trackers.hpp>
#include <torchtally/config/yaml.hpp>
#include <torchtally/core.hpp>
#include <torchtally/groups/mpi.hpp>
#include <torchtally/trackers/aim.hpp>
#include <torchtally/trackers/mlflow.hpp>
#include <torchtally/trackers/mlflow_options.hpp>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;

int failures = 0;

void expect(bool holds, const char* claim, int line) {
  if (holds) return;
  std::fprintf(stderr, "optional_names.cpp:%d: wrong: %s\n", line, claim);
  ++failures;
}

// The members that would contact a server are linked through the class's table of virtual functions.
template <class T>
concept OpenTracker =
    std::derived_from<T, tt::Tracker> && !std::is_final_v<T> && std::copyable<T> &&
    std::is_default_constructible_v<T> && requires(T& tracker, const tt::RunInfo& run, const tt::Record& record) {
      tracker.begin(run);
      tracker.write(record);
      tracker.flush();
      tracker.end(tt::RunStatus::finished);
    };
static_assert(OpenTracker<tt::MlflowTracker> && OpenTracker<tt::AimTracker>);
static_assert(std::derived_from<tt::MpiGroup, tt::Group> && std::is_default_constructible_v<tt::MpiGroup>);
static_assert(!std::is_move_constructible_v<tt::MpiGroup> && !std::is_move_assignable_v<tt::MpiGroup>);

void trackers() {
  const tt::MlflowTracker mlflow{tt::MlflowOptions{.uri = "http://mlflow.invalid",
                                                   .experiment = "guard",
                                                   .experiment_id = "",
                                                   .run_name = "name",
                                                   .run_id = "",
                                                   .username = "",
                                                   .password = "",
                                                   .token = "",
                                                   .server_cert_path = {},
                                                   .client_cert_path = {},
                                                   .insecure_tls = false,
                                                   .timeout = 5}};
  const tt::AimTracker aim{tt::AimOptions{.uri = "aim://aim.invalid:53800",
                                          .experiment = "guard",
                                          .run_name = "name",
                                          .run_id = "",
                                          .server_cert_path = {},
                                          .timeout = 5}};
  EXPECT(mlflow.name() == "mlflow" && mlflow.delivery().buffered && mlflow.sync_options().at("run_name") == "name");
  EXPECT(aim.name() == "aim" && aim.delivery().buffered && aim.sync_options().at("experiment") == "guard");
  EXPECT(tt::MlflowOptions{"uri", "experiment", "id"}.experiment_id == "id");
  EXPECT(tt::AimOptions{"uri", "experiment", "name"}.run_name == "name");

  tt::RunSetup never_begun;
  never_begun.add_tracker(mlflow);
  never_begun.add_tracker(aim);
}

void yaml_config(const fs::path& folder) {
  std::ofstream{folder / "config.yaml"} << "max_steps: 3\n"
                                           "trackers:\n"
                                           "  mlflow: {uri: 'http://mlflow.invalid'}\n"
                                           "  aim: {uri: 'aim://aim.invalid:53800'}\n";
  const tt::Config config = tt::Config::load(folder / "config.yaml");
  EXPECT(tt::read_arguments(config).max_steps == 3);
  tt::RunSetup never_begun;
  tt::configure(never_begun, config);
}

void mpi() {
  tt::MpiGroup group{tt::MpiOptions{.timeout = 60, .communicator = MPI_COMM_WORLD}};
  std::array<double, 1> doubles{1};
  std::array<float, 1> floats{1};
  std::array<int, 1> first{group.rank()};
  group.sum(doubles);
  group.start_sum(floats)->wait();
  group.broadcast(std::as_writable_bytes(std::span{first}));
  const std::string own = "x";
  std::string all(static_cast<std::size_t>(group.size()), ' ');
  group.all_gather(std::as_bytes(std::span{own}), std::as_writable_bytes(std::span{all}));
  EXPECT(doubles[0] == group.size() && floats[0] == doubles[0] && first[0] == 0 && all.back() == 'x');
  if (failures > 0) group.abandon("a wrong result");
}

}  // namespace

int main(int argc, char** argv) {
  const fs::path folder = fs::temp_directory_path() / ("torchtally-names-" + std::to_string(std::random_device{}()));
  fs::create_directories(folder);
  try {
    trackers();
    yaml_config(folder);
    if (argc > 1 && argv[1] == std::string_view{"mpi"}) mpi();
  } catch (const std::exception& error) {
    expect(false, error.what(), __LINE__);
  }
  fs::remove_all(folder);
  return failures == 0 ? 0 : 1;
}
