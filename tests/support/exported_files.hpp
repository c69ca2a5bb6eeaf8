#pragma once

#include <caffe2/serialize/inline_container.h>

#include <filesystem>
#include <map>
#include <string>

#include "support/exported_json.hpp"
#include "support/files.hpp"
#include "torchtally/torch/exported.hpp"

namespace support::exported {

using Records = std::map<std::string, std::string>;

inline Records records_in(const std::filesystem::path& file) {
  caffe2::serialize::PyTorchStreamReader zip{file.string()};
  Records records;
  for (const std::string& name : zip.getAllRecords()) {
    if (name.starts_with(".data/") || name == "byteorder") continue;  // The writer adds these.
    const auto [bytes, count] = zip.getRecord(name);
    records[name].assign(static_cast<const char*>(bytes.get()), count);
  }
  return records;
}

inline torchtally::Exported load_records(const Records& records) {
  const TempDir dir;
  const std::filesystem::path file = dir.path() / "made.pt2";
  caffe2::serialize::PyTorchStreamWriter zip{file.string()};
  for (const auto& [name, bytes] : records) zip.writeRecord(name, bytes.data(), bytes.size());
  zip.writeEndOfFile();
  return torchtally::Exported{file};
}

inline torchtally::Exported load(const Json& program) {
  return load_records({{"models/model.json", program.dump()},
                       {"data/weights/model_weights_config.json", R"({"config": {}})"},
                       {"data/constants/model_constants_config.json", R"({"config": {}})"}});
}

}  // namespace support::exported
