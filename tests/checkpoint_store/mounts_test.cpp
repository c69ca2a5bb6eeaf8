// File systems that cannot do all that a local disk can.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "faulty_disk.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/formats/checkpoint_pruning.hpp"

namespace mounts_tests {

namespace fs = std::filesystem;
namespace tt = torchtally;
namespace checkpoints = tt::detail::checkpoints;
using Catch::Matchers::ContainsSubstring;
using support::Fault;
using support::FaultyDisk;
using support::TempDir;

TEST_CASE("A checkpoint that cannot be deleted is a warning, and goes at a later save") {
  const TempDir dir;
  std::vector<std::string> warnings;
  const auto warn = [&](const std::string& message) { warnings.push_back(message); };
  const auto save = [&](std::int64_t step) {
    const auto fill = [](const fs::path& draft) { support::write_file(draft / "model", "weights"); };
    checkpoints::write(checkpoints::folder_for(dir.path(), step), fill, warn);
    checkpoints::prune(dir.path(), step, 1, {}, warn);
  };
  save(1);
  support::write_file(dir / "checkpoint-3.partial/model", "left by a kill");
  {
    const FaultyDisk disk{dir.path(), Fault::no_removes};
    for (const std::int64_t step : {2, 3, 3, 3}) save(step);
    CHECK(checkpoints::newest_good(dir.path(), {}) == dir / "checkpoint-3");
    CHECK(checkpoints::steps_in(dir.path()).size() == 1);
  }
  CHECK_THAT(warnings.at(0), ContainsSubstring("cannot remove") && ContainsSubstring("tried again at the next save"));
  warnings.clear();
  save(4);
  CHECK(warnings.empty());
  CHECK(std::distance(fs::directory_iterator{dir.path()}, {}) == 1);
}

TEST_CASE("A mount that cannot rename folders is refused before an earlier run is overwritten") {
  const TempDir dir;
  support::Script script;
  tt::Run{{.output_dir = dir.path()}}.begin();
  const std::string manifest = support::read_file(dir / "run_manifest.json");
  const FaultyDisk disk{dir.path(), Fault::no_folder_renames};
  const auto save_steps = GENERATE(std::optional<std::int64_t>{5}, std::optional<std::int64_t>{});
  tt::Run run{{.output_dir = dir.path(), .overwrite_output_dir = true, .save_steps = save_steps}, script.environment()};
  tt::detail::services_of(run).expect_checkpoints();
  if (save_steps) {
    support::check_refused([&] { run.begin(); }, {"cannot rename folders", "another output_dir"});
    CHECK(support::read_file(dir / "run_manifest.json") == manifest);
  } else {
    run.begin();
    CHECK_THAT(run.end().warnings.at(0), ContainsSubstring("cannot rename folders"));
  }
  CHECK_FALSE(fs::exists(dir / ".torchtally.probe"));
}

}  // namespace mounts_tests
