// The ledger of an accelerator, from fewer events than laps.

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "support/scripted_run.hpp"
#include "torchtally/detail/support/environment.hpp"
#include "torchtally/detail/time/timeline.hpp"

namespace {

struct QueueingDevice : torchtally::Device {
  struct Event : torchtally::DeviceEvent {
    explicit Event(QueueingDevice& own) : device(&own) {}
    void record() override {
      ++device->records;
      at = std::max(device->busy_until, device->script.now);
    }
    bool reached() override { return at <= device->script.now; }
    void wait() override { device->script.now = std::max(device->script.now, at); }
    double seconds_since(const DeviceEvent& earlier) override { return at - dynamic_cast<const Event&>(earlier).at; }

    QueueingDevice* device;
    double at = 0;
  };

  [[nodiscard]] bool is_accelerator() const override { return true; }
  [[nodiscard]] bool is_capturing() const noexcept override { return captures; }
  std::unique_ptr<torchtally::DeviceEvent> make_event() override { return std::make_unique<Event>(*this); }

  support::Script script;
  double busy_until = 0;
  int records = 0;
  bool captures = false;
};

struct QueuedRun {
  using Timeline = torchtally::detail::Timeline;
  using Accounts = torchtally::detail::Accounts;
  using DeviceUse = torchtally::detail::DeviceUse;

  QueuedRun() { timeline->start(0); }

  void spend(torchtally::detail::Account account, DeviceUse use, double on_the_host, double on_the_device) const {
    const torchtally::TimeScope scope = Timeline::scope(timeline, account, use);
    if (on_the_device > 0) device->busy_until = std::max(device->busy_until, device->script.now) + on_the_device;
    device->script.now += on_the_host;
  }

  std::shared_ptr<QueueingDevice> device = std::make_shared<QueueingDevice>();
  std::shared_ptr<Timeline> timeline =
      std::make_shared<Timeline>(torchtally::detail::with_defaults(device->script.environment(device)),
                                 std::make_shared<torchtally::detail::Warnings>([](const std::string&) {}));
};

}  // namespace

TEST_CASE_METHOD(QueuedRun, "a callback that queues nothing needs no event, and costs the time that the device idles") {
  const auto [hook, idle] = GENERATE(table<double, double>({{0.5, 0}, {3, 2}}));
  for (int step = 0; step < 40; ++step) {
    timeline->begin_step();
    spend(Accounts::of(torchtally::Phase::step), DeviceUse::any, 1, 2);
    timeline->end_step();
    spend(timeline->accounts().of_callback("bar"), DeviceUse::none, hook, 0);
  }
  timeline->stop();
  CHECK(device->records == 2 + (40 * 2));
  CHECK(timeline->ledger().step == Catch::Approx(40 * 2));
  CHECK(timeline->ledger().callbacks == Catch::Approx(40 * idle).margin(1e-9));
  CHECK(timeline->ledger().total() == Catch::Approx(device->script.now - 1000));
}

TEST_CASE_METHOD(QueuedRun, "later micro-batches share one event, and are split as the step's first was") {
  for (const double backward : {2.0, 5.0}) {
    timeline->begin_step(DeviceUse::none);
    for (int micro_batch = 0; micro_batch < 8; ++micro_batch) {
      const DeviceUse use = micro_batch == 0 ? DeviceUse::any : DeviceUse::repeated;
      spend(Accounts::of(torchtally::StepPart::forward), use, 0.1, 1);
      spend(Accounts::of(torchtally::StepPart::backward), use, 0.1, backward);
    }
    spend(Accounts::of(torchtally::StepPart::optimizer), DeviceUse::any, 0.1, 0.5);
    timeline->end_step();
  }
  timeline->stop();
  CHECK(device->records == 2 + (2 * 5));
  CHECK(timeline->step_parts().at("forward") == Catch::Approx(16));
  CHECK(timeline->step_parts().at("backward") == Catch::Approx(56));
  CHECK(timeline->step_parts().at("optimizer") == Catch::Approx(1));
}

TEST_CASE_METHOD(QueuedRun, "a run that ends during a capture has its time from the host's clock") {
  device->captures = true;
  spend(Accounts::of(torchtally::Phase::evaluate), DeviceUse::any, 3, 0);
  timeline->stop();
  CHECK(device->records == 1);
  CHECK(timeline->ledger().evaluate == 3);
}
