#pragma once

#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>
#include <caffe2/serialize/inline_container.h>
#include <fmt/format.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/detail/exported/program_reader.hpp"
#include "torchtally/detail/exported/stored_tensors.hpp"
#include "torchtally/detail/folder/loaded_files.hpp"
#include "torchtally/torch/detail/exported/codes.hpp"

namespace torchtally::detail::exported {

/// A .pt2 file. It reads only JSON and raw bytes, and so not the sample inputs, which are pickled.
class Archive {
 public:
  /// Throws an Unsupported for a file of another kind.
  explicit Archive(const std::filesystem::path& file) : name_(file.string()) {
    open(file);
    refuse_other_kinds();
    LoadedFiles::note(file);
    program_ = ProgramReader::read(json(std::string{graph_record}));  // First, as it has the version.
    for (const std::string kind : {"weights", "constants"}) {
      const std::string folder = fmt::format("data/{}/", kind);
      read_stored_tensors(json(fmt::format("{}model_{}_config.json", folder, kind)), folder, tensors_);
    }
  }

  Program take_program() { return std::move(program_); }

  [[nodiscard]] const StoredTensor& stored(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) throw DamagedField{fmt::format("it has no values for '{}'", excerpt(name))};
    return found->second;
  }

  /// All of Python's state_dict(). A graph from a strict export leaves out the weights that it does not use.
  [[nodiscard]] std::vector<Weight> state() const {
    std::vector<Weight> weights;
    for (const auto& [name, tensor] : tensors_) {
      if (!tensor.record.starts_with("data/weights/")) continue;
      weights.push_back({.name = name, .role = tensor.is_a_parameter ? Role::parameter : Role::buffer});
    }
    return weights;
  }

  /// On the CPU. Tensors that shared a storage in Python share one here.
  at::Tensor tensor(const std::string& name) {
    const StoredTensor& form = stored(name);
    const at::Tensor result = at::empty({0}, at::TensorOptions{at::kCPU}.dtype(decoded(form.type)));
    if (form.reach == 0) return result.new_empty(form.sizes);
    const c10::Storage& bytes = storage(form.record);
    if (bytes.nbytes() == 0) {
      throw Unsupported{
          fmt::format("'{}' has no values; export a model with real weights, not meta or fake tensors", excerpt(name))};
    }
    if (std::cmp_less(bytes.nbytes() / result.itemsize(), form.reach)) {
      throw DamagedField{fmt::format("'{}' needs {} elements, but its record has {} bytes", excerpt(name), form.reach,
                                     bytes.nbytes())};
    }
    return result.set_(bytes, form.offset, form.sizes, form.strides);
  }

 private:
  static constexpr std::string_view graph_record = "models/model.json";
  static constexpr std::string_view how = "write it with torch.export.save(torch.export.export(model, inputs), file)";

  void open(const std::filesystem::path& file) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(file, error)) {
      throw Unsupported{error ? error.message() : "expected a file that torch.export.save wrote"};
    }
    std::string start(2, '\0');
    std::ifstream stream{file, std::ios::binary};
    if (!stream) fail<IoError>(component, "{}: cannot open it", printable(name_));
    stream.read(start.data(), std::ssize(start));
    if (start != "PK") throw Unsupported{fmt::format("it is no .pt2 file; {}", how)};
    try {
      zip_ = std::make_unique<caffe2::serialize::PyTorchStreamReader>(name_);
    } catch (const c10::Error&) {
      throw Unsupported{fmt::format("it is cut off or damaged, or is no .pt2 file; {}", how)};
    }
  }

  void refuse_other_kinds() const {
    const auto refuse = [](std::string_view kind) { throw Unsupported{fmt::format("it is {}; {}", kind, how)}; };
    if (zip_->hasRecord("constants.pkl")) refuse("TorchScript, which torch::jit::load reads");
    if (zip_->hasRecord("data.pkl")) refuse("from torch.save, and nothing is unpickled");
    if (zip_->hasRecord("serialized_exported_program.json") || zip_->hasRecord("data/weights/model.pt")) {
      refuse("from a torch before 2.11, with pickled weights");
    }
    if (!zip_->hasRecord(std::string{graph_record})) refuse("an archive without a graph named 'model'");
    const std::string_view own_order = std::endian::native == std::endian::little ? "little" : "big";
    if (zip_->hasRecord("byteorder") && text("byteorder") != own_order) refuse("from a machine of another byte order");
  }

  void require_record(const std::string& record) const {
    if (!zip_->hasRecord(record)) throw DamagedField{fmt::format("it has no record '{}'", excerpt(record))};
  }

  [[nodiscard]] std::string text(const std::string& record) const {
    require_record(record);
    const std::size_t size = zip_->getRecordSize(record);
    if (size > most_json_bytes) {
      throw Unsupported{fmt::format("{} has {} bytes, above the limit of {}", record, size, most_json_bytes)};
    }
    std::string content(size, '\0');
    zip_->getRecord(record, content.data(), size);
    return content;
  }

  [[nodiscard]] nlohmann::json json(const std::string& record) const {
    return parse_record(fmt::format("{}: {}", name_, record), text(record));
  }

  const c10::Storage& storage(const std::string& record) {
    if (const auto found = storages_.find(record); found != storages_.end()) return found->second;
    require_record(record);
    auto [bytes, size] = zip_->getRecord(record);
    return storages_[record] = c10::Storage{c10::Storage::use_byte_size_t{}, size, std::move(bytes),
                                            c10::GetCPUAllocator(), /*resizable=*/true};
  }

  std::string name_;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> zip_;
  Program program_;
  StoredTensors tensors_;
  std::map<std::string, c10::Storage> storages_;
};

}  // namespace torchtally::detail::exported
