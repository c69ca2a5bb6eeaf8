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
#include <typeinfo>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/face/attachments.hpp"

namespace torchtally {

enum class RunStatus : std::uint8_t { finished, failed, killed };
inline constexpr std::array<std::string_view, 3> run_status_names{"finished", "failed", "killed"};

constexpr std::string_view to_string(RunStatus status) { return run_status_names.at(static_cast<std::size_t>(status)); }

/// What a tracker is told before the first record.
struct RunInfo {
  TrainingArguments args{};
  /// A JSON object, with passwords and tokens blanked.
  nlohmann::json metadata = nlohmann::json::object();
  /// Set where the run continues from a saved state, and 0 where it starts again without one. Records past this step
  /// are superseded.
  std::optional<std::int64_t> resumed_step{};
  /// The moment at which a record's time is 0.
  std::chrono::system_clock::time_point start_time{};
  /// Adds to the run's warnings, from any thread.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  /// 24 hexadecimal digits, the same after a resume in the same output_dir. Each tracker of one name gets its own.
  std::string id{};
  /// When the run first began, before any resume.
  std::chrono::system_clock::time_point creation_time{};
  /// The arguments as a JSON object.
  nlohmann::json parameters = nlohmann::json::object();
  /// The records come from `torchtally sync`, and the destination may have some of them.
  bool replay = false;
  /// True once the closing deadline has passed. A call that is still waiting should give up.
  std::function<bool()> abandoned = [] { return false; };
  /// Which records of resumed_step itself are superseded too.
  ResumePoint resume_point{};
};

/// How a tracker wants its records.
struct Delivery {
  /// It writes to this machine and should lose nothing: a full queue makes training wait, where it would otherwise
  /// drop the oldest record.
  bool local = false;
  /// write() only keeps a record, which counts as delivered once flush() returns.
  bool buffered = false;
  std::size_t queue_capacity = 16384;
  /// flush() is called before a batch would pass this many logged values.
  std::size_t batch_values = 1000;
  /// Seconds to let records gather after a flush().
  double batch_interval = 0.1;
  /// Seconds without a record after which flush() is called anyway, for a server that wants to hear from its client.
  std::optional<double> keep_alive_interval{};
};

/// Thrown by a tracker for a failure that may pass. The same call is made again after a pause.
class TrackerUnavailable : public IoError {
 public:
  explicit TrackerUnavailable(const std::string& message, double retry_after = 0)
      : IoError(message), retry_after_(retry_after) {}

  /// The shortest pause, in seconds.
  [[nodiscard]] double retry_after() const { return retry_after_; }

 private:
  double retry_after_;
};

/// Where records go. Its exceptions become warnings. The const members are called on the training thread, and the
/// others on a thread of the tracker's own.
class Tracker {
 public:
  virtual ~Tracker() = default;

  [[nodiscard]] virtual std::string name() const { return detail::type_name(typeid(*this)); }
  [[nodiscard]] virtual Delivery delivery() const { return {}; }
  /// What `torchtally sync` needs to find the same run again. It is stored in the output folder, so it holds no secret.
  [[nodiscard]] virtual nlohmann::json sync_options() const { return nlohmann::json::object(); }

  /// If this fails for good, the tracker gets no further call in this run.
  virtual void begin(const RunInfo& /*run*/) {}
  /// Gets each record after every callback has written to it.
  virtual void write(const Record& record) = 0;
  /// Called after each batch of records.
  virtual void flush() {}
  /// The last call of a run. A tracker that is still busy at the closing deadline does not get it.
  virtual void end(RunStatus /*status*/) {}
};

/// What one tracker got.
struct TrackerReport {
  std::string name{};
  std::int64_t delivered = 0;
  /// Dropped from a full queue, refused, or not confirmed by the deadline.
  std::int64_t undelivered = 0;
  /// Whether it took the run's final status.
  bool ended = false;
};

inline void to_json(nlohmann::json& json, const TrackerReport& report) {
  json = {{"name", report.name},
          {"delivered", report.delivered},
          {"undelivered", report.undelivered},
          {"ended", report.ended}};
}

}  // namespace torchtally
