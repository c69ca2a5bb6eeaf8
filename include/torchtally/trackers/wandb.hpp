#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/trackers/wandb_options.hpp"

namespace torchtally {

/// Writes the offline log of Weights & Biases, which `wandb sync out/wandb` uploads. It opens no connection itself.
///
///     trainer.add_tracker(tt::WandbTracker{{.project = "demo"}});
///
/// Train and eval records become the history, over `global_step`. System records, the summary, the arguments and the
/// metadata go to W&B's own places for them. A resumed run cuts its log back to its save, and goes on in it.
class WandbTracker : public detail::BatchTracker {
 public:
  /// Throws an InputError for a project or a tag that W&B would refuse. The folder is first touched when the run
  /// begins.
  explicit WandbTracker(WandbOptions options = {});

  /// Gives "wandb", the tracker's name in config files and warnings.
  [[nodiscard]] std::string name() const override { return "wandb"; }
  /// Local and buffered: when the queue is full, training waits and no record is dropped.
  [[nodiscard]] Delivery delivery() const override;
  /// All options but `path`, so that `torchtally sync` describes the run in the same way.
  [[nodiscard]] nlohmann::json sync_options() const override;

 private:
  void open() override;
  void send(std::span<const Record> records) override;
  void close(RunStatus status) override;

  void write_anew(bool continues);
  void restore_if_deleted();
  void append(const std::vector<std::string>& entries);
  void warn_of_gap(const char* cause) const;

  WandbOptions options_;
  std::filesystem::path file_;
  std::uintmax_t size_ = 0;
  std::optional<std::uintmax_t> whole_size_;  // For append_whole().
  std::int64_t rows_ = 0;
  double last_time_ = 0;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/trackers/wandb.ipp"
#endif
