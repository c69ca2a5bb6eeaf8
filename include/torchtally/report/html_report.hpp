#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/diagnosis.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/core/output_folder.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/core/train_output.hpp"

namespace torchtally {

/// Writes one self-contained HTML page about the run in `output_dir`, and returns the page's path. The page goes to
/// `file`, or to report.html in `output_dir` if `file` is empty.
///
/// The run may have ended, be going or have died. A damaged line or file is left out, with a note on the page. A long
/// run's curves are thinned, with their extremes kept, so that the page stays under 2 MB. Images, histograms and
/// confusion matrices add at most 8 MB.
///
/// Throws an InputError if the folder holds no run, and an IoError if a file cannot be read or the page be written.
std::filesystem::path write_report(const std::filesystem::path& output_dir, std::filesystem::path file = {});

/// Calls write_report() on `output_dir` once the run is over, whether it finished or failed.
///
///     trainer.add_callback(tt::HtmlReport{});
///
/// With several ranks, only rank 0 writes. A run without `output_dir`, or a failure to write, gives a warning.
class HtmlReport : public Callback {
 public:
  /// Arranges for the page to be written after the run's last file.
  void on_train_begin(Context& ctx) override;

  /// Arranges the same if an earlier callback threw in on_train_begin, so that this callback's hook was not reached.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// The name under which the callback's time is reported.
  [[nodiscard]] std::string name() const override { return "HtmlReport"; }

 private:
  void arrange(const Context& ctx);

  std::weak_ptr<void> arranged_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/report/html_report.ipp"
#endif
