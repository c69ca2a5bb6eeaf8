#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/report/detail/page.hpp"

namespace torchtally {

/// Writes a page about the run in `output_dir`, which may have ended, be going or have died, and gives its path:
/// `file`, or else report.html in that folder. Throws an InputError where there is no run, and an IoError.
inline std::filesystem::path write_report(const std::filesystem::path& output_dir, std::filesystem::path file = {}) {
  const detail::StoredRun run = detail::read_stored_run(output_dir);
  if (file.empty()) file = detail::run_folder_at(output_dir) / detail::report_file_name;
  nlohmann::json data;
  data["title"] = run.name;
  detail::write_page(file, {&run, 1}, std::move(data), fmt::format("{}", run.output));
  return file;
}

/// Writes report.html in output_dir once the run is over, however it ends. A failure to do so is a warning.
class HtmlReport : public Callback {
 public:
  void on_train_begin(Context& ctx) override { arrange(ctx); }

  /// An earlier callback may have thrown in on_train_begin.
  void on_exception(Context& ctx, std::exception_ptr /*error*/) override {
    if (arranged_.expired()) arrange(ctx);
  }

  [[nodiscard]] std::string name() const override { return "HtmlReport"; }

 private:
  /// No hook comes after the run's last file is written, but the release of what it holds does.
  class WritesWhenReleased {
   public:
    WritesWhenReleased(std::filesystem::path folder, std::shared_ptr<const SystemFeed> feed)
        : folder_(std::move(folder)), feed_(std::move(feed)) {}
    WritesWhenReleased(const WritesWhenReleased&) = delete;
    WritesWhenReleased& operator=(const WritesWhenReleased&) = delete;
    ~WritesWhenReleased() {
      try {
        write_report(folder_);
      } catch (const std::exception& error) {
        feed_->warn("[HtmlReport] there is no report: " + detail::cause_of(error));
      }
    }

   private:
    std::filesystem::path folder_;
    std::shared_ptr<const SystemFeed> feed_;
  };

  void arrange(const Context& ctx) {
    if (ctx.group.rank() != 0) return;
    if (ctx.args.output_dir.empty()) {
      ctx.warn("[HtmlReport] there is no report, as it is made from the files in output_dir; set that argument");
      return;
    }
    auto writer =
        std::make_shared<WritesWhenReleased>(std::filesystem::absolute(ctx.args.output_dir), ctx.system_feed());
    arranged_ = writer;
    ctx.hold_until_over(std::move(writer));
  }

  std::weak_ptr<void> arranged_;
};

}  // namespace torchtally
