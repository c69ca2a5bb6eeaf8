#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/resume_point.hpp"

namespace torchtally {

/// How a run ended: it is done, it met an error, or it was interrupted and can be resumed.
enum class RunStatus : std::uint8_t { finished, failed, killed };
/// How files spell each RunStatus, in the order of the enum.
inline constexpr std::array<std::string_view, 3> run_status_names{"finished", "failed", "killed"};

/// The name of one RunStatus.
constexpr std::string_view to_string(RunStatus status) { return run_status_names.at(static_cast<std::size_t>(status)); }

/// What a tracker is told before the first record.
struct RunInfo {
  /// The run's settings, with output_dir as an absolute path.
  TrainingArguments args{};
  /// What add_metadata() was given, as a JSON object, with passwords and tokens blanked.
  nlohmann::json metadata = nlohmann::json::object();
  /// The step of the saved state that the run continues from, or 0 if an attempt starts over without one. Earlier
  /// records past this step are superseded. Absent for a new run.
  std::optional<std::int64_t> resumed_step{};
  /// The moment at which a record's time is 0.
  std::chrono::system_clock::time_point start_time{};
  /// Adds to the run's warnings, from any thread.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  /// 24 hexadecimal digits, the same after a resume in the same output_dir. Two trackers of one name get different ids.
  std::string id{};
  /// When the run first began, before any resume.
  std::chrono::system_clock::time_point creation_time{};
  /// The arguments as a JSON object.
  nlohmann::json parameters = nlohmann::json::object();
  /// Whether the records come from `torchtally sync`. The destination may then have some of them already.
  bool replay = false;
  /// Gives true once the closing deadline has passed. A call that is still waiting should then give up.
  std::function<bool()> abandoned = [] { return false; };
  /// Tells which records of resumed_step itself are superseded too.
  ResumePoint resume_point{};
};

/// How a tracker wants its records.
struct Delivery {
  /// The tracker writes to this machine and should lose nothing, so a full queue makes training wait. For any other
  /// tracker, a full queue drops its oldest record.
  bool local = false;
  /// write() only keeps a record, so the record counts as delivered once flush() returns.
  bool buffered = false;
  /// The most records that wait for the tracker.
  std::size_t queue_capacity = 16384;
  /// flush() is called before a batch would pass this many logged values.
  std::size_t batch_values = 1000;
  /// The seconds to let records gather after a flush().
  double batch_interval = 0.1;
  /// After so many seconds without a record, flush() is called anyway, for a server that wants to hear from its client.
  std::optional<double> keep_alive_interval{};
};

/// A tracker throws this for a failure that may pass. The same call is then made again after a pause.
class TrackerUnavailable : public IoError {
 public:
  explicit TrackerUnavailable(const std::string& message, double retry_after = 0)
      : IoError(message), retry_after_(retry_after) {}
  /// The shortest pause before the next try, in seconds.
  [[nodiscard]] double retry_after() const { return retry_after_; }

 private:
  double retry_after_;
};

/// Takes a run's records somewhere, such as a file or a server. The const members are called on the training thread.
/// The others are called on a thread of the tracker's own, so they may block. Their exceptions become warnings.
class Tracker {
 public:
  virtual ~Tracker() = default;

  /// The name in warnings and in TrainOutput::trackers. By default it is the class's name.
  [[nodiscard]] virtual std::string name() const;
  /// Asked once, when the run begins.
  [[nodiscard]] virtual Delivery delivery() const { return {}; }
  /// What `torchtally sync` needs to find the same run again. It is stored in the output folder, so leave secrets out.
  [[nodiscard]] virtual nlohmann::json sync_options() const;

  /// The first call of a run. If it fails for good, the tracker gets no further call in this run.
  virtual void begin(const RunInfo& /*run*/) {}
  /// Gets each record in order, after every callback has written to it.
  virtual void write(const Record& record) = 0;
  /// Called after each batch of records.
  virtual void flush() {}
  /// The last call of a run. A tracker that is still busy at the closing deadline does not get it.
  virtual void end(RunStatus /*status*/) {}
};

/// What one tracker got of a run.
struct TrackerReport {
  /// The tracker's name. A second tracker of that name has "_2" after it.
  std::string name{};
  /// The records that arrived.
  std::int64_t delivered = 0;
  /// The records that were dropped from a full queue, refused, or not confirmed by the deadline.
  std::int64_t undelivered = 0;
  /// Whether the tracker took the run's final status.
  bool ended = false;
};

/// An object with the same fields.
void to_json(nlohmann::json& json, const TrackerReport& report);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/tracker.ipp"
#endif
