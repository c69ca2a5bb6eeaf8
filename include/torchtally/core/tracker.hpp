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

/// How a run ended.
enum class RunStatus : std::uint8_t {
  finished,  ///< The run reached its end, or was stopped for good.
  failed,    ///< The run met an error.
  killed,    ///< The run was interrupted, and can be resumed.
};
/// How files spell each RunStatus, in the order of the enum.
inline constexpr std::array<std::string_view, 3> run_status_names{"finished", "failed", "killed"};

/// The name of one RunStatus.
constexpr std::string_view to_string(RunStatus status) { return run_status_names.at(static_cast<std::size_t>(status)); }

/// What a tracker is told before the first record.
struct RunInfo {
  TrainingArguments args{};  ///< The run's settings, with output_dir as an absolute path.
  /// What add_metadata() was given, as a JSON object, with passwords and tokens blanked.
  nlohmann::json metadata = nlohmann::json::object();
  /// The step from which the run resumes. It is 0 if an attempt starts over with no saved state, and absent for a new
  /// run. The records that an earlier attempt made past this step no longer count.
  std::optional<std::int64_t> resumed_step{};
  std::chrono::system_clock::time_point start_time{};  ///< The moment at which a record's time is 0.
  /// Adds to the run's warnings, from any thread.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  /// The run's id, of 24 hexadecimal digits. A resume in the same output_dir keeps it. Two trackers of one name get
  /// two.
  std::string id{};
  std::chrono::system_clock::time_point creation_time{};  ///< When the run first began, before any resume.
  nlohmann::json parameters = nlohmann::json::object();   ///< The arguments as a JSON object.
  bool replay = false;  ///< Whether the records come from `torchtally sync`. The destination may have some already.
  /// Gives true once the closing deadline has passed. A call that is still waiting should then give up.
  std::function<bool()> abandoned = [] { return false; };
  ResumePoint resume_point{};  ///< Tells which records of resumed_step itself no longer count.
};

/// How a tracker wants its records.
struct Delivery {
  /// Whether the tracker writes to this machine and should lose nothing. If so, a full queue makes training wait. If
  /// not, a full queue drops its oldest record.
  bool local = false;
  bool buffered = false;  ///< Whether write() only keeps a record, which then counts as delivered after flush().
  std::size_t queue_capacity = 16384;  ///< The most records that wait for the tracker.
  std::size_t batch_values = 1000;  ///< flush() is called before more than this many logged values would wait for it.
  double batch_interval = 0.1;      ///< The seconds to let records gather after a flush().
  /// After so many seconds without a record, flush() is called anyway, for a server that wants to hear from its client.
  std::optional<double> keep_alive_interval{};
};

/// A tracker throws this for a failure that may pass. The same call is then made again after a pause.
class TrackerUnavailable : public IoError {
 public:
  /// `retry_after` is the shortest pause before the next try, in seconds.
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
  /// How the tracker wants its records. It is asked once, when the run begins.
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
  std::string name{};            ///< The tracker's name. A second tracker of that name has "_2" after it.
  std::int64_t delivered = 0;    ///< The records that arrived.
  std::int64_t undelivered = 0;  ///< The records that a full queue dropped, or that were refused or not confirmed.
  bool ended = false;            ///< Whether the tracker took the run's final status.
};

/// Makes a JSON object with the report's fields.
void to_json(nlohmann::json& json, const TrackerReport& report);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/tracker.ipp"
#endif
