#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>

#include "torchtally/core/json.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/boxed.hpp"

namespace torchtally {
namespace detail::tfevents {
class Tags;
}  // namespace detail::tfevents

/// The options of a TensorBoardTracker.
struct TensorBoardOptions {
  /// The folder for the event files, which is created if need be. If it is empty, it is tensorboard/ in `output_dir`.
  std::filesystem::path path{};
  /// If this is set, the run gets a folder of this name inside `path`.
  std::string run_name{};
};

/// Writes TensorBoard's event files: numbers as 32-bit scalars, histograms, images, texts on the Text page, and the
/// arguments and metadata on the HParams and Text pages.
///
///     trainer.add_tracker(tt::TensorBoardTracker{});
///
/// System records go to the subfolder `system`. Where the folder holds another run, this run takes a subfolder. A
/// resumed run cuts its files back to its save, and starts a new file.
class TensorBoardTracker : public detail::BatchTracker {
 public:
  /// Throws an InputError if `run_name` is an absolute path or has ".." as a part. The folder is first touched when the
  /// run begins.
  explicit TensorBoardTracker(TensorBoardOptions options = {});

  /// Gives "tensorboard", the tracker's name in config files and warnings.
  [[nodiscard]] std::string name() const override { return "tensorboard"; }
  /// Local and buffered: when the queue is full, training waits and no record is dropped.
  [[nodiscard]] Delivery delivery() const override;
  /// The option `run_name`, by which `torchtally sync` finds the same folder.
  [[nodiscard]] nlohmann::json sync_options() const override;

 private:
  struct EventFile {
    std::filesystem::path path{};
    std::optional<std::uintmax_t> whole_size{};  // For append_whole().
  };

  void open() override;
  void send(std::span<const Record> records) override;
  void close(RunStatus status) override;

  [[nodiscard]] double start_seconds() const;

  TensorBoardOptions options_;
  std::filesystem::path folder_;
  bool has_a_subfolder_ = false;
  detail::Boxed<detail::tfevents::Tags> tags_;
  EventFile file_;
  EventFile system_file_;
  bool system_is_written_ = false;
  std::int64_t last_step_ = 0;
  double last_time_ = 0;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/trackers/tensorboard.ipp"
#endif
