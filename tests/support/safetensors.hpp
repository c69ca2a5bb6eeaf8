#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "torchtally/detail/formats/safetensors_reader.hpp"

namespace support {

/// The bytes of every tensor of a safetensors file or folder.
inline std::string all_data(const std::filesystem::path& path) {
  torchtally::detail::safetensors::Reader reader{path};
  std::string data;
  for (const auto& tensor : reader.tensors()) {
    std::string bytes(static_cast<std::size_t>(tensor.bytes), '?');
    reader.read(tensor, 0, std::as_writable_bytes(std::span{bytes}));
    data += bytes;
  }
  return data;
}

}  // namespace support
