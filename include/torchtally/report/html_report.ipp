#pragma once

#include <fmt/format.h>

#include <exception>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "torchtally/core/system_feed.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/own_files.hpp"
#include "torchtally/report/detail/media_page.hpp"
#include "torchtally/report/detail/page.hpp"
#include "torchtally/report/detail/stored_records.hpp"
#include "torchtally/report/detail/stored_run.hpp"
#include "torchtally/report/html_report.hpp"

namespace torchtally {
namespace detail {

/// No hook comes after the run's last file is written, but the release of what the run holds does.
class ReportOnRelease {
 public:
  ReportOnRelease(std::filesystem::path folder, std::shared_ptr<const SystemFeed> feed)
      : folder_(std::move(folder)), feed_(std::move(feed)) {}
  ReportOnRelease(const ReportOnRelease&) = delete;
  ReportOnRelease& operator=(const ReportOnRelease&) = delete;
  ~ReportOnRelease() {
    try {
      write_report(folder_);
    } catch (const std::exception& error) {
      feed_->warn("[HtmlReport] there is no report: " + cause_of(error));
    }
  }

 private:
  std::filesystem::path folder_;
  std::shared_ptr<const SystemFeed> feed_;
};

}  // namespace detail

TORCHTALLY_INLINE std::filesystem::path write_report(const std::filesystem::path& output_dir,
                                                     std::filesystem::path file) {
  detail::StoredRun run = detail::read_stored_run(output_dir);
  const std::filesystem::path folder = detail::run_folder_at(output_dir);
  if (file.empty()) file = detail::place_for(folder, detail::report_file_name);
  nlohmann::json media = detail::media_to_page(folder, run.notes);
  nlohmann::json data;
  data["title"] = run.name;
  detail::write_page(file, {&run, 1}, std::move(data), fmt::format("{}", run.output), std::move(media));
  return file;
}

TORCHTALLY_INLINE void HtmlReport::on_train_begin(Context& ctx) { arrange(ctx); }

TORCHTALLY_INLINE void HtmlReport::on_exception(Context& ctx, std::exception_ptr /*error*/) {
  if (arranged_.expired()) arrange(ctx);
}

TORCHTALLY_INLINE void HtmlReport::arrange(const Context& ctx) {
  if (ctx.group.rank() != 0) return;
  if (ctx.args.output_dir.empty()) {
    ctx.warn("[HtmlReport] there is no report, as it is made from the files in output_dir; set that argument");
    return;
  }
  auto writer =
      std::make_shared<detail::ReportOnRelease>(std::filesystem::absolute(ctx.args.output_dir), ctx.system_feed());
  arranged_ = writer;
  ctx.hold_until_over(std::move(writer));
}

}  // namespace torchtally
