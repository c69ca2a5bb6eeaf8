// The parts of a load, the sources of its bytes, and the prediction for the saved weights, from given traces.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/detail/model_loads.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/detail/support/os/page_cache.hpp"

namespace load_parts_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using support::figure;
using tt::detail::LoadNotes;
using tt::detail::LoadTrace;
using tt::detail::ModelLoad;
using tt::detail::Weight;

constexpr std::int64_t mega = 1'000'000;

Weight new_weight(std::int64_t bytes) {
  const auto place = std::make_shared<int>();
  return {.identity = place.get(), .bytes = bytes, .is_alive = [place] { return place != nullptr; }};
}

/// A machine on which a plain read takes a second for 1,000 bytes.
struct Machine : support::Script {
  tt::ModelLoadTimer timer{{.clock = [this] { return now; }}};

  static void open(const std::vector<Weight>& targets) {
    LoadTrace::write(
        [&](LoadNotes& notes) { notes.targets.insert(notes.targets.end(), targets.begin(), targets.end()); });
  }

  void note(const tt::detail::TensorLoad& load) {
    LoadTrace::note(load);
    now += load.seconds;
  }

  void read_plain(std::int64_t bytes) {
    const double seconds = static_cast<double>(bytes) / 1000;
    note({.bytes = bytes,
          .seconds = seconds,
          .model_bytes = bytes,
          .plain_bytes = bytes,
          .plain_seconds = seconds,
          .cached_bytes = bytes});
  }

  tt::Logs summary(std::int64_t trained_bytes) {
    tt::Run run{{}, environment()};
    run.add_callback(timer);
    run.attach(tt::ModelFootprint{.total = [=] { return tt::ModelBytes{.parameters = trained_bytes}; }});
    run.begin();
    return run.end().metrics;
  }

  double predicted(std::int64_t trained_bytes) { return figure(summary(trained_bytes), "predicted_load_time"); }
};

/// Another loader's work on a model of 100 MB, in a second.
ModelLoad by_another_loader(std::int64_t requested, std::int64_t fetched, double busy) {
  return {.seconds = 1, .busy_seconds = busy, .weight_bytes = 100 * mega, .counters = {{requested, fetched}}};
}

}  // namespace

TEST_CASE_METHOD(Machine, "a half-precision file predicts the saved weights without its converting") {
  timer.measure([&] {
    now += 7;
    open({new_weight(4000)});
    note({.bytes = 2000,
          .seconds = 5,
          .model_bytes = 4000,
          .convert_seconds = 3,
          .plain_bytes = 1000,
          .plain_seconds = 1,
          .cached_bytes = 1500});
  });
  const tt::Logs logs = summary(4000);
  CHECK(figure(logs, "model_load_time") == 12);
  CHECK(figure(logs, "model_load_read_time") == 2);
  CHECK(figure(logs, "model_load_convert_time") == 3);
  CHECK(figure(logs, "model_load_build_time") == 7);
  CHECK(figure(logs, "model_load_bytes") == 2000);
  CHECK(figure(logs, "model_load_cached_bytes") == 1500);
  CHECK(figure(logs, "model_load_storage_bytes") == 500);
  CHECK(figure(logs, "predicted_load_time") == Approx(7 + 4));
  CHECK(timer.predict(2000) == Approx(12));  // It takes a file's bytes, and includes the converting.
}

TEST_CASE_METHOD(Machine, "a model is built once and read once, however its load is cut up") {
  const Weight base = new_weight(9900);
  const Weight adapter = new_weight(100);
  const auto load = [&](const std::vector<Weight>& targets, std::int64_t bytes) {
    open(targets);
    read_plain(bytes);
  };
  const auto build_and_load = [&](const std::vector<Weight>& targets, std::int64_t bytes) {
    now += 20;
    load(targets, bytes);
  };
  SECTION("a base and an adapter in one call") {
    timer.measure([&] {
      build_and_load({base}, 9900);
      load({base, adapter}, 100);
    });
  }
  SECTION("a base and an adapter in two calls") {
    timer.measure([&] { build_and_load({base}, 9900); });
    timer.measure([&] { load({base, adapter}, 100); });
  }
  SECTION("an adapter that no file holds") {
    timer.measure([&] { build_and_load({base, adapter}, 9900); });
  }
  SECTION("a base that no file holds") {
    timer.measure([&] { build_and_load({base, adapter}, 100); });
  }
  SECTION("building in a call of its own") {
    timer.measure([&] { now += 20; });
    timer.measure([&] { load({base, adapter}, 10'000); });
  }
  SECTION("a checkpoint over the base") {
    timer.measure([&] { build_and_load({base, adapter}, 9900); });
    timer.measure([&] { load({base, adapter}, 10'000); });
  }
  SECTION("a size that the caller gives") {
    timer.measure([&] { build_and_load({base, adapter}, 10'000); }, 5000);
  }
  SECTION("the whole load twice") {
    for (int i = 0; i < 2; ++i) timer.measure([&] { build_and_load({new_weight(10'000)}, 10'000); });
  }
  CHECK(predicted(10'000) == Approx(20 + 10));
}

TEST_CASE_METHOD(Machine, "comparing the copies of a tied weight is reading that the saved weights do not need") {
  timer.measure([&] {
    open({new_weight(1000)});
    LoadTrace::write([](LoadNotes& notes) {
      notes.opening_seconds = 2.5;
      notes.comparing_seconds = 2;
    });
    now += 2.5;
    read_plain(1000);
  });
  CHECK(figure(summary(1000), "model_load_read_time") == 3.5);
  CHECK(predicted(1000) == Approx(1.5));
}

TEST_CASE("the model that a loader returns gives the size of what was built") {
  tt::detail::ModelLoads loads;
  const auto seconds_for = [&](double bytes) {
    const tt::LoadCost cost = loads.cost_of_saved_weights().value();
    return cost.fixed_seconds + (cost.seconds_per_byte * bytes);
  };
  const std::vector model{new_weight(4000)};
  const tt::detail::OwnReading half{
      .tensors = 1, .file_bytes = 2000, .model_bytes = 2000, .seconds = 2, .plain_bytes = 2000, .plain_seconds = 2};
  SECTION("for another loader, whose file has half the size") {
    loads.add({.seconds = 10, .stated_bytes = 2000}, {}, model);
    CHECK(seconds_for(4000) == Approx(10));
    CHECK_FALSE(loads.parts());
  }
  SECTION("for tensors that the loader copies into it") {
    loads.add({.seconds = 10, .stated_bytes = 2000, .own = half}, std::vector{new_weight(2000)}, model);
    CHECK(seconds_for(4000) == Approx(8 + 4));
    CHECK(seconds_for(8000) == Approx(2 * (8 + 4)));
  }
  SECTION("for a later load into it") {
    loads.add({.seconds = 8, .stated_bytes = 4000}, {}, model);
    loads.add({.seconds = 2, .stated_bytes = 2000, .own = half}, model, {});
    CHECK(seconds_for(4000) == Approx(8 + 4));
    CHECK(loads.parts().value().build == 8);
  }
}

TEST_CASE("a base that another loader has read is not read again in the prediction") {
  ModelLoad load = by_another_loader(100 * mega, 0, 1);
  load.own = {.tensors = 1,
              .file_bytes = mega,
              .model_bytes = mega,
              .requested_bytes = mega,
              .seconds = 0.01,
              .plain_bytes = mega,
              .plain_seconds = 0.01};
  CHECK(load.from_saved_weights().seconds == Approx(1));
  CHECK_FALSE(load.parts());
  CHECK(load.sources().value().page_cache == 100 * mega);
}

TEST_CASE("the kernel's counters give the sources of a load only where they can be trusted") {
  const auto half_cached = by_another_loader(100 * mega, 40 * mega, 0.2).sources().value();
  CHECK(half_cached.storage == 40 * mega);
  CHECK(half_cached.page_cache == 60 * mega);
  CHECK(by_another_loader(50 * mega, 0, 1).sources().value().page_cache == 50 * mega);
  CHECK(by_another_loader(50 * mega, 51 * mega, 0.2).sources().value().page_cache == 0);  // It read ahead.
  CHECK_FALSE(by_another_loader(100 * mega, 0, 0.2).sources());                           // It waited, uncounted.
  CHECK_FALSE(by_another_loader(700, 0, 1).sources());                                    // It mapped the file.
  CHECK_FALSE(ModelLoad{.seconds = 1, .busy_seconds = 1, .weight_bytes = 8}.sources());

  // Our own loader, where the pages cannot be seen. Only the tensors' bytes count.
  ModelLoad ours = by_another_loader(120 * mega, 30 * mega, 0.5);
  ours.own = {.tensors = 1, .file_bytes = 50 * mega, .model_bytes = 100 * mega, .cached_bytes = std::nullopt};
  CHECK(ours.sources().value().page_cache == 20 * mega);
}

TEST_CASE("the kernel's counters leave out their own reading, and are absent in a sandbox") {
  using tt::detail::ReadMeter;
  const std::string before = "rchar: 100\nread_bytes: 4096\n";
  const auto counters = ReadMeter::between(before, "rchar: 1128\nread_bytes: 12288\n").value();
  CHECK(counters.requested == 1000);
  CHECK(counters.fetched == 8192);
  CHECK_FALSE(ReadMeter::between("rchar: 0\nread_bytes: 0\n", "rchar: 0\nread_bytes: 0\n"));
  CHECK_FALSE(ReadMeter::between("", ""));
}

TEST_CASE("cached pages are counted by the byte") {
  const tt::detail::platform::CachedPages pages{.page_bytes = 100, .flags = {1, 0, 3, 2}};
  CHECK(pages.among(0, 400) == 200);
  CHECK(pages.among(90, 130) == 30);
  CHECK(pages.among(250, 1000) == 50);
  CHECK(pages.among(10, 0) == 0);
}

TEST_CASE("a trace samples a quarter of the converted bytes, and nothing is sampled without a trace") {
  CHECK_FALSE(LoadTrace::wants_a_sample_of(10));
  const LoadTrace trace;
  int samples = 0;
  for (int i = 0; i < 100; ++i) samples += LoadTrace::wants_a_sample_of(10) ? 1 : 0;
  CHECK(samples == 25);
}

TEST_CASE_METHOD(Machine, "a run that fails in its first step has its load time") {
  const support::TempDir dir;
  timer.measure([&] {
    now += 2;
    read_plain(1000);
  });
  tt::Run run{{.output_dir = dir / "out"}, environment()};
  run.add_callback(timer);
  run.attach(tt::ModelFootprint{.total = []() -> tt::ModelBytes { throw std::logic_error{"the model is gone"}; }});
  run.begin();
  run.step_begin();
  run.fail(std::make_exception_ptr(std::bad_alloc{}));
  const tt::TrainOutput output = run.output();
  CHECK(output.model_load_time == 3);
  CHECK(figure(output.metrics, "model_load_build_time") == 2);
  CHECK(warnings.empty());
  CHECK(nlohmann::json::parse(support::read_file(dir / "out/train_output.json")).at("model_load_time") == 3);
}

TEST_CASE_METHOD(Machine, "running out of memory in a load is an OutOfMemoryError, once") {
  try {
    timer.measure([&] { timer.measure([] { throw std::bad_alloc{}; }); });
    FAIL("nothing was thrown");
  } catch (const tt::OutOfMemoryError& error) {
    CHECK_THAT(error.what(), Catch::Matchers::StartsWith("[ModelLoadTimer] out of memory while loading"));
    CHECK(error.step == 0);
    CHECK_THROWS_AS(std::rethrow_if_nested(error), std::bad_alloc);
  }
  CHECK_FALSE(timer.seconds());
  CHECK_THROWS_AS(timer.measure([] { throw std::domain_error{"DefaultCPUAllocator: "}; }), std::domain_error);
}

}  // namespace load_parts_tests
