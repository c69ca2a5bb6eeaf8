#include "input/batches.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>

namespace finetune {

Batches::Batches(Dataset dataset, std::int64_t batch_size, std::optional<std::uint64_t> shuffle_seed)
    : dataset_(std::move(dataset)), shuffle_seed_(shuffle_seed), order_(dataset_.size()) {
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
  return batches;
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
