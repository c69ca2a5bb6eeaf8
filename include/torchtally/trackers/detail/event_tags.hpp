#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/detail/event_media.hpp"
#include "torchtally/trackers/detail/series.hpp"

namespace torchtally::detail::tfevents {

/// Turns a run's records into summaries. In TensorBoard a tag keeps the page of its first value, so a key that is also
/// logged in another form gets that form's name after it.
class Tags {
 public:
  Message summary_of(const Record& record) {
    Message summary;
    for (const auto& [key, value] : record.logs) {
      const std::string name = series_name(record.kind, key);
      // System samples are a run of their own there.
      const bool is_sample = record.kind == RecordKind::system;
      if (const auto number = value.number()) add_scalar(summary, is_sample ? name : tag_for(name, scalar), *number);
      if (const auto text = value.text()) add_text(summary, name + "/text_summary", *text);
    }
    for (const auto& item : media_of(record.logs)) {
      const std::string name = series_name(record.kind, item->key);
      std::visit([&](const auto& content) { add(summary, name, content); }, item->content);
    }
    return summary;
  }

  [[nodiscard]] std::vector<std::string> scalars() const {
    std::vector<std::string> found;
    for (const auto& [tag, form] : forms_) {
      if (form == scalar) found.push_back(tag);
    }
    return found;
  }

 private:
  static constexpr std::string_view scalar = "scalar";
  /// A program that makes up new keys as it goes must not fill the memory with them.
  static constexpr std::size_t most_remembered = 10'000;

  std::string tag_for(const std::string& name, std::string_view form) {
    const auto found = forms_.find(name);
    if (found == forms_.end() && forms_.size() < most_remembered) forms_.emplace(name, form);
    return found == forms_.end() || found->second == form ? name : fmt::format("{}/{}", name, form);
  }

  /// TensorBoard's histograms have no place for NaN and infinities, so from the first of those a scalar counts them.
  void add(Message& summary, const std::string& name, const Histogram& histogram) {
    add_histogram(summary, tag_for(name, "histogram"), histogram);
    const std::string counter = name + "/non_finite";
    if (histogram.non_finite() == 0 && !forms_.contains(counter)) return;
    add_scalar(summary, tag_for(counter, scalar), static_cast<double>(histogram.non_finite()));
  }

  void add(Message& summary, const std::string& name, const Image& image) {
    add_image(summary, tag_for(name, "image"), image);
  }

  static void add(Message& summary, const std::string& name, const ConfusionMatrix& matrix) {
    add_text(summary, name + "/text_summary", matrix_text(matrix));
  }

  std::map<std::string, std::string_view> forms_;
};

}  // namespace torchtally::detail::tfevents
