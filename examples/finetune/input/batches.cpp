#include "input/batches.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>

namespace finetune {
namespace {

template <class Label>
std::int64_t up_to_the_last_target(std::span<const Label> targets) {
  return targets.rend() -
         std::find_if(targets.rbegin(), targets.rend(), [](Label each) { return each != ignored_label; });
}

BatchShape shape_of_one(const Row& row) {
  return {1, std::ssize(row.input_ids), up_to_the_last_target(row.labels.subspan(1))};
}

}  // namespace

BatchShape shape_of(const Batch& batch) {
  BatchShape shape{batch.rows, batch.positions};
  const auto positions = static_cast<std::size_t>(batch.positions);
  for (std::size_t start = 0; start < batch.targets.size(); start += positions) {
    const std::int64_t needed = up_to_the_last_target(std::span{batch.targets}.subspan(start, positions));
    shape.needed_positions = std::max(shape.needed_positions, needed);
  }
  return shape;
}

Batches::Batches(Dataset dataset, std::int64_t batch_size, std::optional<std::uint64_t> shuffle_seed)
    : dataset_(std::move(dataset)), batch_size_(batch_size), shuffle_seed_(shuffle_seed), order_(dataset_.size()) {
  for (std::size_t start = 0; start < order_.size(); start += static_cast<std::size_t>(batch_size)) {
    starts_.push_back(start);
  }
  starts_.push_back(order_.size());
}

Batches Batches::by_length(Dataset dataset, std::int64_t max_tokens, std::optional<std::uint64_t> shuffle_seed) {
  std::vector<std::int64_t> lengths(dataset.size());
  for (std::size_t row = 0; row < lengths.size(); ++row) lengths[row] = std::ssize(dataset[row].input_ids);
  Batches batches{std::move(dataset), 1};
  batches.by_length_ = torchtally::LengthBatches{lengths, {.max_tokens = max_tokens, .seed = shuffle_seed}};
  batches.starts_.resize(batches.by_length_->size() + 1);
  if (!lengths.empty()) batches.batch_size_ = max_tokens / std::ranges::max(lengths);
  return batches;
}

std::optional<BatchShape> Batches::usual_shape(double least_share) const {
  BatchShape longest;
  double count = 0;
  for (std::size_t row = 0; row < dataset_.size(); ++row) {
    const BatchShape shape = shape_of_one(dataset_[row]);
    if (shape > longest) count = 0;
    longest = std::max(longest, shape);
    if (shape == longest) ++count;
  }
  if (count < least_share * static_cast<double>(dataset_.size())) return std::nullopt;
  longest.rows = std::min(batch_size_, static_cast<std::int64_t>(dataset_.size()));
  return longest;
}

Batches::Iterator Batches::begin() {
  if (by_length_) {
    order_.clear();
    starts_ = {0};
    for (const std::vector<std::size_t>& rows : *by_length_) {
      order_.insert(order_.end(), rows.begin(), rows.end());
      starts_.push_back(order_.size());
    }
  } else {
    std::iota(order_.begin(), order_.end(), std::size_t{0});
    std::seed_seq seed{shuffle_seed_.value_or(0), shuffle_seed_.value_or(0) >> 32U, epoch_++};
    if (shuffle_seed_) std::ranges::shuffle(order_, std::mt19937_64{seed});
  }
  return {*this, 0};
}

Batch Batches::collate(std::size_t index) const {
  const auto rows = std::span{order_}.subspan(starts_[index], starts_[index + 1] - starts_[index]);
  Batch batch{.rows = std::ssize(rows)};
  for (const std::size_t row : rows) batch.lengths.push_back(std::ssize(dataset_[row].input_ids));
  batch.positions = std::ranges::max(batch.lengths);
  const std::int64_t tokens = std::reduce(batch.lengths.begin(), batch.lengths.end());

  const std::int64_t slots = batch.rows * batch.positions;
  batch.input_ids.assign(static_cast<std::size_t>(slots), 0);
  batch.targets.assign(static_cast<std::size_t>(slots), ignored_label);
  std::int64_t offset = 0;
  for (const std::size_t row : rows) {
    std::ranges::copy(dataset_[row].input_ids, batch.input_ids.begin() + offset);
    std::ranges::copy(dataset_[row].labels.subspan(1), batch.targets.begin() + offset);
    offset += batch.positions;
  }
  batch.counts = {.samples = batch.rows,
                  .tokens = tokens,
                  .tokens_with_padding = slots,
                  .loss_tokens = slots - std::ranges::count(batch.targets, ignored_label)};
  return batch;
}

}  // namespace finetune
