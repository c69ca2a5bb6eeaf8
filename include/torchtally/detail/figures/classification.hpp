#pragma once

// The figures of a classifier, as scikit-learn defines them. Of two classes only class 1 counts, and more are averaged.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace torchtally::detail {

struct ScoredSample {
  std::size_t label;
  std::size_t prediction;
  /// One for each class. They rank the samples, and need not be probabilities. If one is NaN, all are.
  std::span<const double> scores;
};

/// `figure` takes a class, and gives nothing for one that is to be left out.
template <class Figure>
std::optional<double> over_classes(std::size_t classes, const Figure& figure) {
  if (classes == 2) return figure(1);
  double sum = 0;
  double counted = 0;
  for (std::size_t each = 0; each < classes; ++each) {
    const std::optional<double> value = figure(each);
    if (!value) continue;
    sum += *value;
    ++counted;
  }
  return counted > 0 ? std::optional{sum / counted} : std::nullopt;
}

/// How often each class was the label, the prediction, or both.
class ClassCounts {
 public:
  explicit ClassCounts(std::size_t classes) : classes_(classes) {
    constexpr std::size_t most_in_a_matrix = 100;
    if (classes <= most_in_a_matrix) matrix_.resize(classes * classes);
  }

  void add(std::size_t label, std::size_t prediction) {
    ++samples_;
    ++classes_[label].labelled;
    ++classes_[prediction].predicted;
    if (label == prediction) ++classes_[label].right;
    if (!matrix_.empty()) ++matrix_[(label * classes_.size()) + prediction];
  }

  [[nodiscard]] bool empty() const { return samples_ == 0; }
  /// A row for each label, and a column for each prediction. Empty if there are too many classes.
  [[nodiscard]] const std::vector<std::int64_t>& matrix() const { return matrix_; }

  [[nodiscard]] double accuracy() const {
    double right = 0;
    for (const OfClass& each : classes_) right += each.right;
    return right / samples_;
  }
  [[nodiscard]] double precision() const {
    return right_over([](const OfClass& each) { return each.predicted; });
  }
  [[nodiscard]] double recall() const {
    return right_over([](const OfClass& each) { return each.labelled; });
  }
  [[nodiscard]] double f1() const {
    return right_over([](const OfClass& each) { return (each.labelled + each.predicted) / 2; });
  }

 private:
  struct OfClass {
    double labelled = 0;
    double predicted = 0;
    double right = 0;
  };

  /// A class that is neither a label nor a prediction is left out. Otherwise, 0 over 0 is 0.
  [[nodiscard]] double right_over(double (*whole)(const OfClass&)) const {
    const auto share = [&](std::size_t index) -> std::optional<double> {
      const OfClass& each = classes_[index];
      if (each.labelled + each.predicted == 0) return std::nullopt;
      return each.right > 0 ? each.right / whole(each) : 0;
    };
    return over_classes(classes_.size(), share).value_or(0);
  }

  std::vector<OfClass> classes_;
  std::vector<std::int64_t> matrix_;
  double samples_ = 0;
};

/// Each class against the rest: the share of pairs in which its own sample scores higher, where a tie is half a win.
/// It takes the samples twice, and so needs to keep only one score of each.
class RocAreas {
 public:
  explicit RocAreas(std::size_t classes) : classes_(classes) {}

  void add_positive(const ScoredSample& sample) {
    classes_[sample.label].positives.push_back(sample.scores[sample.label]);
  }

  void end_positives() {
    for (OfClass& each : classes_) std::ranges::sort(each.positives);
  }

  void add_negatives(const ScoredSample& sample) {
    for (std::size_t index = 0; index < classes_.size(); ++index) {
      if (index == sample.label) continue;
      OfClass& each = classes_[index];
      const auto [first_tie, first_above] =
          std::equal_range(each.positives.begin(), each.positives.end(), sample.scores[index]);
      each.wins += static_cast<double>(each.positives.end() - first_above);
      each.wins += static_cast<double>(first_above - first_tie) / 2;
      each.pairs += static_cast<double>(each.positives.size());
    }
  }

  /// Over the classes that are some labels but not all.
  [[nodiscard]] std::optional<double> mean() const {
    return over_classes(classes_.size(), [this](std::size_t index) {
      const OfClass& each = classes_[index];
      return each.pairs > 0 ? std::optional{each.wins / each.pairs} : std::nullopt;
    });
  }

 private:
  struct OfClass {
    std::vector<double> positives;
    double wins = 0;
    double pairs = 0;
  };

  std::vector<OfClass> classes_;
};

}  // namespace torchtally::detail
