#include "input/dataset.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "input/data_file.hpp"
#include "input/text.hpp"
#include "input/token_row.hpp"

namespace finetune {
namespace {

namespace fs = std::filesystem;

Dataset read_token_rows(const fs::path& file, DataForm form, const DataLimits& limits) {
  const std::string name = printable(file.string());
  Dataset dataset;
  for_each_row(file, form, [&](const nlohmann::ordered_json& value, const std::string& place) {
    const TokenRow row = read_token_row(value, name + place, limits);
    dataset.add({row.input_ids, row.labels});
  });
  return dataset;
}

Dataset read_plain_text(const fs::path& file, const DataLimits& limits) {
  const std::string name = printable(file.string());
  if (!limits.takes_bytes) {
    fail(data_component, "{}: expected token ids, got plain text, whose bytes are not this model's tokens. {}", name,
         limits.how_to_tokenize);
  }
  const std::int64_t length = limits.block_size.value_or(limits.positions);
  if (length < 2 || length > limits.positions) {
    fail(data_component, "{}: expected a block_size from 2 to {}, the model's positions, got {}", name,
         limits.positions, length);
  }

  Dataset dataset;
  std::vector<std::int32_t> row;
  std::int64_t line = 1;
  const auto add = [&](unsigned char byte) {
    if (std::cmp_greater_equal(byte, limits.vocab_size)) {
      fail(data_component, "{}:{}: plain text is read as bytes; expected one below {}, the vocabulary's size, got {}",
           name, line, limits.vocab_size, byte);
    }
    if (byte == '\n') ++line;
    row.push_back(byte);
    if (std::ssize(row) < length) return;
    dataset.add({row, row});
    row.clear();
  };
  for_each_piece(file, [&](const std::string& text) {
    for (const char byte : text) add(static_cast<unsigned char>(byte));
  });
  if (row.size() > 1) dataset.add({row, row});  // One token alone has nothing to predict.
  return dataset;
}

}  // namespace

void Dataset::add(const Row& row) {
  const bool has_labels = !std::ranges::equal(row.input_ids, row.labels);
  places_.push_back({values_.size(), static_cast<std::uint32_t>(row.input_ids.size()), has_labels});
  values_.insert(values_.end(), row.input_ids.begin(), row.input_ids.end());
  if (has_labels) values_.insert(values_.end(), row.labels.begin(), row.labels.end());
}

std::uint64_t Dataset::fingerprint() const {
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, which is the same on every machine.
  const auto add = [&](std::uint32_t value) { hash = (hash ^ value) * 0x100000001B3; };
  for (const Place& place : places_) add(place.length);
  for (const std::int32_t value : values_) add(static_cast<std::uint32_t>(value));
  return hash;
}

Row Dataset::operator[](std::size_t index) const {
  const auto [begin, length, has_labels] = places_.at(index);
  const std::span values{values_};
  return {values.subspan(begin, length), values.subspan(has_labels ? begin + length : begin, length)};
}

Dataset read_dataset(const fs::path& file, const DataLimits& limits) {
  const DataForm form = form_of(file, /*may_hold_text_rows=*/!limits.takes_bytes);
  Dataset dataset = form == DataForm::plain_text ? read_plain_text(file, limits) : read_token_rows(file, form, limits);
  if (dataset.size() == 0) {
    fail(data_component, "{}: the data set is empty: expected at least 1 row, got 0", printable(file.string()));
  }
  return dataset;
}

}  // namespace finetune
