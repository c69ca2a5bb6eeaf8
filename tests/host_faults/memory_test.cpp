// What end() takes on the heap, and what it does when it cannot have that.

// A sanitizer has an operator new of its own, and needs it to check the whole program.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

#include <malloc.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <limits>
#include <new>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/report/html_report.hpp"

namespace heap {
namespace {
constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();
std::atomic<std::size_t> used = 0;
std::atomic<std::size_t> peak = 0;
std::atomic<std::size_t> limit = unlimited;
}  // namespace
}  // namespace heap

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) {
  void* memory = heap::used + bytes <= heap::limit ? std::malloc(bytes > 0 ? bytes : 1) : nullptr;
  if (memory == nullptr) throw std::bad_alloc{};
  heap::used += ::malloc_usable_size(memory);
  heap::peak = std::max<std::size_t>(heap::peak, heap::used);
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  heap::used -= ::malloc_usable_size(memory);
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace memory_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;

void train_with_many_keys(tt::Run& run, support::Script& script, int steps) {
  std::vector<std::string> keys(300);
  for (std::size_t key = 0; key < keys.size(); ++key) keys[key] = fmt::format("layer.{}", key);
  run.begin();
  for (int step = 0; step < steps; ++step) {
    for (const std::string& key : keys) run.logs()[key] = step;
    script.step(run, 1, 2);
  }
  run.records_barrier()();
}

}  // namespace

TEST_CASE("end() adds less than a tenth to the heap, with train_output.json and the report") {
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
  run.add_callback(tt::HtmlReport{});
  train_with_many_keys(run, script, 6000);
  const std::size_t before = heap::used;
  heap::peak = before;
  const tt::TrainOutput output = run.end();
  CHECK(heap::peak < before + (before / 10));
  CHECK(output.log_history.size() == 6001);
  CHECK(std::filesystem::exists(folder / "report.html"));
}

TEST_CASE("with no memory for the history, the summary and train_output.json are kept") {
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 1}, script.environment()};
  train_with_many_keys(run, script, 1000);
  const bool fails = GENERATE(false, true);
  heap::limit = heap::used + (std::size_t{1} << 20U);
  if (fails) run.fail(std::make_exception_ptr(std::bad_alloc{}));
  tt::TrainOutput output;
  try {
    output = run.end();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): Catch2 needs the limit lifted to report it.
  }
  heap::limit = heap::unlimited;
  for (const tt::TrainOutput& each : {output, tt::read_train_output(folder / "train_output.json")}) {
    CHECK(each.status == (fails ? tt::RunStatus::failed : tt::RunStatus::finished));
    CHECK(each.training_loss == 2);
    CHECK(each.log_history.empty());
    CHECK_THAT(each.warnings.at(0), ContainsSubstring("no memory for a copy of the history"));
  }
  CHECK(support::records_of(run.output()).size() == 1000);
}

}  // namespace memory_tests

#endif
