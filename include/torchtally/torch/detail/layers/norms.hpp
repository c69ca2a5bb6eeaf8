#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace torchtally::detail::layers {

/// Tensors of one device and type, as a kernel for many tensors wants them, and their places in the list they are from.
struct Alike {
  std::vector<at::Tensor> tensors{};
  std::vector<std::size_t> places{};
};

/// Leaves out the tensors that are undefined.
inline std::vector<Alike> sort_by_kind(const std::vector<at::Tensor>& tensors) {
  std::vector<Alike> kinds;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    const at::Tensor& tensor = tensors[place];
    if (!tensor.defined()) continue;
    const auto found = std::ranges::find_if(kinds, [&](const Alike& kind) {
      return kind.tensors.front().device() == tensor.device() && kind.tensors.front().dtype() == tensor.dtype();
    });
    Alike& kind = found != kinds.end() ? *found : kinds.emplace_back();
    kind.tensors.push_back(tensor);
    kind.places.push_back(place);
  }
  return kinds;
}

/// One for each of tensors that are alike. Call it without gradients.
inline std::vector<at::Tensor> norms_of(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_sparse()) tensor = tensor.coalesce()._values();
  }
  const bool is_narrow = tensors.front().element_size() < 4;  // The squares of half-precision numbers overflow.
  return at::_foreach_norm(tensors, 2, is_narrow ? std::optional{at::kFloat} : std::nullopt);
}

/// The L2 norms of a list of tensors. They stay on their devices until read().
class Norms {
 public:
  Norms() = default;
  explicit Norms(const std::vector<at::Tensor>& tensors) : size_(tensors.size()) {
    for (const Alike& kind : sort_by_kind(tensors)) parts_.push_back({at::stack(norms_of(kind.tensors)), kind.places});
  }

  /// Waits for the devices. Absent for a tensor that was undefined.
  [[nodiscard]] std::vector<std::optional<double>> read() const {
    std::vector<std::optional<double>> all(size_);
    for (const Part& part : parts_) {
      const at::Tensor norms = part.norms.cpu().to(at::kDouble);
      for (std::size_t i = 0; i < part.places.size(); ++i) all[part.places[i]] = norms.const_data_ptr<double>()[i];
    }
    return all;
  }

 private:
  struct Part {
    at::Tensor norms;
    std::vector<std::size_t> places;
  };

  std::size_t size_ = 0;
  std::vector<Part> parts_;
};

}  // namespace torchtally::detail::layers
