#pragma once

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/torch/detail/ranks/group_tensors.hpp"
#include "torchtally/torch/gathered.hpp"

namespace torchtally::detail {

inline std::string shape_in_words(c10::IntArrayRef sizes) {
  return fmt::format("[{}]", fmt::join(sizes.begin(), sizes.end(), ", "));
}

/// Keeps the tensors of one pass over the batches, and joins them along dimension 0.
class TensorGatherer final : public TensorSink {
 public:
  explicit TensorGatherer(std::int64_t most_bytes) : most_bytes_(most_bytes) {}

  void end_batch() { ++batch_; }

  void add(std::string_view name, const at::Tensor& tensor) override {
    if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested()) {
      fail("gather", "'{}' must be a dense tensor, but in batch {} it is {}", printable(name), batch_ + 1,
           tensor.defined() ? "sparse or nested" : "undefined");
    }
    const at::Tensor rows = at::atleast_1d(tensor.detach());
    Piece piece{batch_, rows.scalar_type(), rows.sizes().vec()};
    std::vector<Piece>& pieces = pieces_[std::string{name}];
    if (!pieces.empty()) require_alike(name, pieces.front(), piece);
    count(name, piece);
    // A copy, as the step may use its buffer again, and a view would keep all that it is a view of.
    piece.tensor = at::empty(piece.sizes, piece.type).copy_(rows);
    pieces.push_back(std::move(piece));
  }

  /// A collective. The ranks' batches take turns, as Shard and SeededSampler deal them.
  Gathered join(Group& group) && {
    if (group.size() > 1) take_from_all_ranks(group);
    Gathered gathered;
    for (auto& [name, pieces] : pieces_) gathered.emplace(name, joined(std::move(pieces)));
    return gathered;
  }

 private:
  struct Piece {
    std::int64_t batch = 0;
    at::ScalarType type = at::kFloat;
    std::vector<std::int64_t> sizes{};
    /// -1 until the ranks have exchanged their pieces.
    int rank = -1;
    at::Tensor tensor{};

    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Piece, batch, type, sizes)

    [[nodiscard]] std::string in_words() const {
      return fmt::format("{} {} in batch {}{}", c10::toString(type), shape_in_words(sizes), batch + 1,
                         rank < 0 ? "" : fmt::format(" of rank {}", rank));
    }
  };
  using Pieces = std::map<std::string, std::vector<Piece>>;

  static void require_alike(std::string_view name, const Piece& first, const Piece& piece) {
    const bool rows_match = c10::IntArrayRef{first.sizes}.slice(1) == c10::IntArrayRef{piece.sizes}.slice(1);
    if (rows_match && first.type == piece.type) return;
    fail("gather", "'{}' is {}, but {}; {}", printable(name), first.in_words(), piece.in_words(),
         rows_match ? "give it one type" : "only dimension 0 of its shape may differ, so pad or flatten the others");
  }

  void count(std::string_view name, const Piece& piece) {
    // In doubles, as an expanded tensor may have more bytes than an integer holds.
    bytes_ +=
        static_cast<double>(c10::multiply_integers(piece.sizes)) * static_cast<double>(at::elementSize(piece.type));
    if (bytes_ <= static_cast<double>(most_bytes_)) return;
    fail("gather",
         "'{}' ({}) takes the gathered tensors to {:.0f} bytes, past the limit of {}; reduce them in the step, as with "
         "argmax() or topk(), or raise max_gathered_bytes",
         printable(name), piece.in_words(), bytes_, most_bytes_);
  }

  /// Every rank checks every rank's pieces before any data moves, so all refuse alike.
  void take_from_all_ranks(Group& group) {
    Pieces own;
    own.swap(pieces_);
    bytes_ = 0;
    int rank = 0;
    for (const nlohmann::json& message : Gatherer{group}(own)) {
      for (auto& [name, pieces] : message.get<Pieces>()) {
        std::vector<Piece>& all = pieces_[name];
        for (Piece& piece : pieces) {
          piece.rank = rank;
          if (!all.empty()) require_alike(name, all.front(), piece);
          count(name, piece);
          all.push_back(std::move(piece));
        }
      }
      ++rank;
    }
    for (auto& [name, pieces] : pieces_) exchange(group, joined(std::move(own[name])), pieces);
  }

  /// `pieces` are those of all ranks, without their tensors as yet. `own` is undefined if this rank has none.
  static void exchange(Group& group, const at::Tensor& own, std::vector<Piece>& pieces) {
    std::vector<at::Tensor> of_ranks;
    for (int rank = 0; rank < group.size(); ++rank) {
      std::vector<std::int64_t> sizes = pieces.front().sizes;
      sizes.front() = 0;
      for (const Piece& piece : pieces) sizes.front() += piece.rank == rank ? piece.sizes.front() : 0;
      at::Tensor rest = of_ranks.emplace_back(at::empty(sizes, pieces.front().type));
      for (Piece& piece : pieces) {
        if (piece.rank != rank) continue;
        piece.tensor = rest.slice(0, 0, piece.sizes.front());
        rest = rest.slice(0, piece.sizes.front());
      }
    }
    all_gather(group, own.defined() ? own : at::empty({0}), of_ranks);
  }

  static at::Tensor joined(std::vector<Piece> pieces) {
    std::ranges::stable_sort(pieces, {}, &Piece::batch);
    std::vector<at::Tensor> tensors;
    tensors.reserve(pieces.size());
    for (Piece& piece : pieces) tensors.push_back(std::move(piece.tensor));
    return tensors.empty() ? at::Tensor{} : at::cat(tensors);
  }

  std::int64_t most_bytes_;
  double bytes_ = 0;
  std::int64_t batch_ = 0;
  Pieces pieces_;
};

}  // namespace torchtally::detail
