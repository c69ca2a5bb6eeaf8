#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/detail/event_media.hpp"
#include "torchtally/trackers/detail/event_values.hpp"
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
    // What the last steps left to the summary goes on a train series, unless that has the step.
    const bool is_left_over = record.kind == RecordKind::summary;
    for (const auto& item : media_of(record.logs)) {
      const std::string name = series_name(is_left_over ? RecordKind::train : record.kind, item->key);
      const auto add_content = [&](const auto& content) {
        const std::string tag = tag_of(name, content);
        if (is_left_over && last_steps_.contains(tag) && last_steps_.at(tag) == record.step) return;
        if (!is_left_over) note_step(tag, record.step);
        add(summary, tag, content);
      };
      std::visit(add_content, item->content);
    }
    return summary;
  }

  /// Takes up the tags of an earlier attempt's file.
  void recall(const std::filesystem::path& file) {
    const std::map<std::uint64_t, std::string_view> form_of_field{{2, scalar}, {4, image}, {5, histogram}};
    for_each_value(file, [&](std::int64_t step, std::string_view tag, std::uint64_t field) {
      const auto form = form_of_field.find(field);
      if (form != form_of_field.end()) tag_for(std::string{tag}, form->second);
      if (form == form_of_field.end() || form->second != scalar) note_step(std::string{tag}, step);
    });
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
  static constexpr std::string_view image = "image";
  static constexpr std::string_view histogram = "histogram";
  /// A program that makes up new keys as it goes must not fill the memory with them.
  static constexpr std::size_t most_remembered = 10'000;

  std::string tag_for(const std::string& name, std::string_view form) {
    const auto found = forms_.find(name);
    if (found == forms_.end() && forms_.size() < most_remembered) forms_.emplace(name, form);
    return found == forms_.end() || found->second == form ? name : tag_for(fmt::format("{}/{}", name, form), form);
  }

  std::string tag_of(const std::string& name, const Histogram& /*content*/) { return tag_for(name, histogram); }
  std::string tag_of(const std::string& name, const Image& /*content*/) { return tag_for(name, image); }
  static std::string tag_of(const std::string& name, const ConfusionMatrix& /*content*/) {
    return name + "/text_summary";
  }

  void note_step(const std::string& tag, std::int64_t step) {
    if (last_steps_.size() < most_remembered || last_steps_.contains(tag)) last_steps_[tag] = step;
  }

  /// TensorBoard's histograms have no place for NaN and infinities, so from the first of those a scalar counts them.
  void add(Message& summary, const std::string& tag, const Histogram& content) {
    add_histogram(summary, tag, content);
    const std::string counter = tag + "/non_finite";
    if (content.non_finite() == 0 && !forms_.contains(counter)) return;
    add_scalar(summary, tag_for(counter, scalar), static_cast<double>(content.non_finite()));
  }

  static void add(Message& summary, const std::string& tag, const Image& content) { add_image(summary, tag, content); }

  static void add(Message& summary, const std::string& tag, const ConfusionMatrix& content) {
    add_text(summary, tag, matrix_text(content));
  }

  std::map<std::string, std::string_view> forms_;
  std::map<std::string, std::int64_t> last_steps_;
};

}  // namespace torchtally::detail::tfevents
