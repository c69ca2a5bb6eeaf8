#pragma once

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"

namespace support {

/// A clock that moves only when the test says so, and the warnings of the runs that use it.
struct Script {
  double now = 1000;
  std::vector<std::string> warnings;

  torchtally::Environment environment(std::shared_ptr<torchtally::Device> device = nullptr) {
    return {.clock = [this] { return now; },
            .device = std::move(device),
            .warn = [this](const std::string& message) { warnings.push_back(message); }};
  }

  void step(torchtally::Run& run, double seconds, double loss, const torchtally::Counts& counts = {}) {
    run.step_begin();
    now += seconds;
    run.step_end(loss, counts);
  }
};

inline std::vector<torchtally::Record> records_of(const torchtally::TrainOutput& output,
                                                  torchtally::RecordKind kind = torchtally::RecordKind::train) {
  std::vector<torchtally::Record> records;
  for (const auto& record : output.log_history) {
    if (record.kind == kind) records.push_back(record);
  }
  return records;
}

/// Throws where the key is absent.
inline double figure(const torchtally::Logs& logs, const std::string& key) {
  if (const auto number = logs.number(key)) return *number;
  throw std::out_of_range{"no number under " + key};
}

/// From a summary. They are of one process, and torchtally 0.1.0 did not write them.
inline void erase_steady_figures(nlohmann::json& summary) {
  const nlohmann::json all = summary;
  for (const auto& item : all.items()) {
    for (const char* start : {"steady_", "settling_", "step_time_"}) {
      if (item.key().starts_with(start)) summary.erase(item.key());
    }
  }
}

/// Read it only after the run has ended.
struct KeepingTracker : torchtally::Tracker {
  std::vector<torchtally::Record> records;
  std::size_t flushed = 0;
  std::vector<torchtally::RunStatus> statuses;

  void write(const torchtally::Record& record) override { records.push_back(record); }
  void flush() override { flushed = records.size(); }
  void end(torchtally::RunStatus status) override { statuses.push_back(status); }
};

/// The hooks that fired, without their "on_", and with a space between.
struct HookRecorder : torchtally::Callback {
  using Context = torchtally::Context;
  std::string events;

  void note(const char* hook) { events.append(events.empty() ? "" : " ").append(hook); }
  void on_train_begin(Context& /*ctx*/) override { note("train_begin"); }
  void on_epoch_begin(Context& /*ctx*/) override { note("epoch_begin"); }
  void on_step_begin(Context& /*ctx*/) override { note("step_begin"); }
  void on_substep_end(Context& /*ctx*/) override { note("substep_end"); }
  void on_pre_optimizer_step(Context& /*ctx*/) override { note("pre_optimizer_step"); }
  void on_optimizer_step(Context& /*ctx*/) override { note("optimizer_step"); }
  void on_step_end(Context& /*ctx*/) override { note("step_end"); }
  void on_log(Context& ctx) override { note(ctx.record_kind == torchtally::RecordKind::summary ? "summary" : "log"); }
  void on_evaluate(Context& /*ctx*/) override { note("evaluate"); }
  void on_save(Context& /*ctx*/) override { note("save"); }
  void on_epoch_end(Context& /*ctx*/) override { note("epoch_end"); }
  void on_train_end(Context& /*ctx*/) override { note("train_end"); }
  void on_exception(Context& /*ctx*/, std::exception_ptr /*error*/) override { note("exception"); }
};

}  // namespace support
