#pragma once

#include <c10/core/InferenceMode.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/formats/crc32c.hpp"
#include "torchtally/detail/formats/safetensors_header.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/time/load_trace.hpp"
#include "torchtally/torch/detail/face/named_tensors.hpp"

// Checks tensors for the format, and moves one tensor's bytes between a file and a device.
namespace torchtally::detail::safetensors {

inline constexpr std::array<std::pair<std::string_view, torch::ScalarType>, 19> scalar_types{{
    {"F64", torch::kDouble},
    {"F32", torch::kFloat},
    {"F16", torch::kHalf},
    {"BF16", torch::kBFloat16},
    {"I64", torch::kLong},
    {"I32", torch::kInt},
    {"I16", torch::kShort},
    {"I8", torch::kChar},
    {"U64", torch::kUInt64},
    {"U32", torch::kUInt32},
    {"U16", torch::kUInt16},
    {"U8", torch::kByte},
    {"BOOL", torch::kBool},
    {"C64", torch::kComplexFloat},
    {"F8_E4M3", torch::kFloat8_e4m3fn},
    {"F8_E5M2", torch::kFloat8_e5m2},
    {"F8_E4M3FNUZ", torch::kFloat8_e4m3fnuz},
    {"F8_E5M2FNUZ", torch::kFloat8_e5m2fnuz},
    {"F8_E8M0", torch::kFloat8_e8m0fnu},
}};

inline torch::ScalarType scalar_type_of(const Entry& entry, const std::filesystem::path& path) {
  for (const auto& [name, type] : scalar_types) {
    if (name == entry.dtype) return type;
  }
  refuse(path, "tensor '{}' is {}, which LibTorch cannot hold", entry.name, entry.dtype);
}

inline std::optional<std::string_view> dtype_of(torch::ScalarType scalar_type) {
  for (const auto& [name, type] : scalar_types) {
    if (type == scalar_type) return name;
  }
  return std::nullopt;
}

inline void require_dense(const NamedTensor& named, const std::filesystem::path& path) {
  const torch::Tensor& tensor = named.tensor;
  if (!tensor.defined()) refuse(path, "tensor '{}' is undefined", named.name);
  if (tensor.is_meta()) refuse(path, "tensor '{}' is on the meta device, where it has no data", named.name);
  if (tensor.layout() != torch::kStrided || tensor.is_nested() || !dtype_of(tensor.scalar_type())) {
    refuse(path, "tensor '{}' must be dense and of a type that the format has, got {}", named.name, tensor.toString());
  }
}

/// For each tensor, the position of the first that is the same view of the same memory.
inline std::vector<std::size_t> first_of_ties(const std::vector<NamedTensor>& tensors) {
  using Sizes = std::vector<std::int64_t>;
  std::map<std::tuple<const void*, std::int64_t, torch::ScalarType, Sizes, Sizes>, std::size_t> seen;
  std::vector<std::size_t> first;
  first.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const std::tuple<const void*, std::int64_t, torch::ScalarType, Sizes, Sizes> view{
        tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(), tensor.scalar_type(), tensor.sizes().vec(),
        tensor.strides().vec()};
    first.push_back(seen.try_emplace(view, first.size()).first->second);
  }
  return first;
}

inline std::span<std::byte> memory_of(const torch::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.mutable_data_ptr()), tensor.nbytes()};
}

/// Whether the tensor's memory holds its values just as a file does.
inline bool is_plain(const torch::Tensor& tensor, torch::ScalarType type) {
  return tensor.is_cpu() && tensor.scalar_type() == type && tensor.is_contiguous() && !tensor.is_conj() &&
         !tensor.is_neg();
}

/// Calls visit(slice, buffer) for slices of whole rows, in order, each with a host buffer of its shape and of `type`.
template <class Visitor>
void for_each_slice(const torch::Tensor& tensor, torch::ScalarType type, const Visitor& visit) {
  constexpr std::int64_t slice_elements = std::int64_t{1} << 21U;
  if (tensor.numel() == 0) return;
  const auto rows = tensor.is_contiguous() ? tensor.view(-1) : tensor;
  auto shape = rows.sizes().vec();
  shape[0] = std::clamp<std::int64_t>(slice_elements / (rows.numel() / rows.size(0)), 1, rows.size(0));
  // LibTorch keeps pinned memory for good, so a row that is larger than a slice gets none.
  const bool is_pinned = tensor.is_cuda() && c10::multiply_integers(shape) <= slice_elements;
  const c10::OptionalDeviceGuard guard{is_pinned ? std::optional{tensor.device()} : std::nullopt};
  const auto buffer = torch::empty(shape, torch::dtype(type).device(torch::kCPU).pinned_memory(is_pinned));
  for (std::int64_t row = 0; row < rows.size(0); row += shape[0]) {
    const std::int64_t count = std::min(shape[0], rows.size(0) - row);
    visit(rows.narrow(0, row, count), buffer.narrow(0, 0, count));
  }
}

/// Fills a plain tensor from a file of another type.
inline void read_and_convert(const torch::Tensor& target, torch::ScalarType type, Reader& reader,
                             const Reader::Stored& stored, TensorLoad& load) {
  std::int64_t offset = 0;
  for_each_slice(target, type, [&](const torch::Tensor& slice, const torch::Tensor& buffer) {
    // A plain read goes straight into the weight, whose memory may be untouched or out of the processor's caches. A
    // read into the buffer says little about that, so a trace times some plain reads, which are then overwritten.
    if (LoadTrace::wants_a_sample_of(static_cast<std::int64_t>(slice.nbytes()))) {
      const double start = steady_seconds();
      load.plain_bytes += reader.read_around(stored, offset, memory_of(slice));
      load.plain_seconds += steady_seconds() - start;
    }
    reader.read(stored, offset, memory_of(buffer));
    offset += static_cast<std::int64_t>(buffer.nbytes());
    const double start = steady_seconds();
    slice.copy_(buffer);
    load.convert_seconds += steady_seconds() - start;
  });
}

/// Fills a tensor on another device, or with gaps, which no file can be read straight into.
inline void read_and_copy(const torch::Tensor& target, torch::ScalarType type, Reader& reader,
                          const Reader::Stored& stored, TensorLoad& load) {
  const double widening = static_cast<double>(target.element_size()) / static_cast<double>(c10::elementSize(type));
  std::int64_t offset = 0;
  for_each_slice(target, type, [&](const torch::Tensor& slice, const torch::Tensor& buffer) {
    const double start = steady_seconds();
    reader.read(stored, offset, memory_of(buffer));
    offset += static_cast<std::int64_t>(buffer.nbytes());
    const double after_reading = steady_seconds();
    const torch::Tensor converted = buffer.to(target.scalar_type());  // On the host, as copy_ would.
    const double after_converting = steady_seconds();
    slice.copy_(converted);
    if (type != target.scalar_type()) load.convert_seconds += after_converting - after_reading;
    load.plain_seconds += (widening * (after_reading - start)) + (steady_seconds() - after_converting);
  });
  load.plain_bytes = load.model_bytes;
}

inline void read_into(const torch::Tensor& target, Reader& reader, const Reader::Stored& stored) {
  const double start = steady_seconds();
  const c10::InferenceMode as_it_was_made{target.is_inference()};
  const torch::NoGradGuard no_grad;
  const auto type = scalar_type_of(stored, reader.path_of(stored));
  TensorLoad load{.bytes = stored.bytes,
                  .model_bytes = static_cast<std::int64_t>(target.nbytes()),
                  .cached_bytes = reader.cached_bytes(stored)};
  if (is_plain(target, type)) {
    reader.read(stored, 0, memory_of(target));
    // Autograd must learn of the write, as it does of copy_.
    if (!target.is_inference()) target.unsafeGetTensorImpl()->bump_version();
    load.plain_bytes = stored.bytes;
    load.plain_seconds = steady_seconds() - start;
  } else if (is_plain(target, target.scalar_type())) {
    read_and_convert(target, type, reader, stored, load);
  } else {
    read_and_copy(target, type, reader, stored, load);
  }
  load.seconds = steady_seconds() - start;
  LoadTrace::note(load);
}

inline torch::Tensor read_new(Reader& reader, const Reader::Stored& stored, torch::Device device) {
  auto tensor = torch::empty(stored.shape, torch::dtype(scalar_type_of(stored, reader.path_of(stored))).device(device));
  read_into(tensor, reader, stored);
  return tensor;
}

/// Calls visit(bytes) for the tensor's values as a file would hold them, in order.
template <class Visitor>
void for_each_piece(const torch::Tensor& tensor, const Visitor& visit) {
  const torch::NoGradGuard no_grad;
  for_each_slice(tensor, tensor.scalar_type(), [&](const torch::Tensor& slice, const torch::Tensor& buffer) {
    const torch::Tensor& plain = is_plain(slice, slice.scalar_type()) ? slice : buffer.copy_(slice);
    visit(std::string_view{static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
  });
}

inline std::uint32_t checksum_of(const torch::Tensor& tensor) {
  std::uint32_t checksum = 0;
  for_each_piece(tensor, [&](std::string_view piece) { checksum = crc32c(piece, checksum); });
  return checksum;
}

inline bool has_bytes_of(const torch::Tensor& tensor, Reader& reader, const Reader::Stored& stored) {
  bool is_same = dtype_of(tensor.scalar_type()) == stored.dtype && tensor.sizes().equals(stored.shape);
  std::int64_t offset = 0;
  std::string in_file;
  for_each_piece(tensor, [&](std::string_view piece) {
    if (!is_same) return;
    in_file.resize(piece.size());
    reader.read(stored, offset, std::as_writable_bytes(std::span{in_file}));
    offset += std::ssize(piece);
    is_same = piece == in_file;
  });
  return is_same;
}

inline void write_from(const torch::Tensor& source, const Entry& entry, File& file, const std::filesystem::path& path) {
  const torch::NoGradGuard no_grad;
  const auto type = scalar_type_of(entry, path);
  if (is_plain(source, type)) {
    file.write({static_cast<const std::byte*>(source.const_data_ptr()), source.nbytes()});
    return;
  }
  for_each_slice(source, type, [&](const torch::Tensor& slice, const torch::Tensor& buffer) {
    buffer.copy_(slice);
    if (type != slice.scalar_type() && buffer.isinf().any().item<bool>() &&
        (buffer.isinf() & slice.isfinite().cpu()).any().item<bool>()) {
      refuse(path, "tensor '{}' has values too large for {}", entry.name, entry.dtype);
    }
    file.write(memory_of(buffer));
  });
}

}  // namespace torchtally::detail::safetensors
