#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <set>
#include <string>

#include "support/child_process.hpp"
#include "support/files.hpp"
#include "support/safetensors.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/formats/safetensors_writer.hpp"

namespace safetensors_tests {
namespace {

namespace fs = std::filesystem;
namespace st = torchtally::detail::safetensors;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::MessageMatches;
using support::all_data;
using torchtally::InputError;
using torchtally::detail::File;
using Names = std::set<std::string>;

std::string file_with(const std::string& header, const std::string& data = "") {
  std::string length;
  for (std::size_t i = 0; i < 8; ++i) length += static_cast<char>(header.size() >> (8 * i));
  return length + header + data;
}

std::vector<st::Header> three_tensors(std::optional<std::int64_t> max_bytes) {
  std::vector<st::Entry> entries;
  for (const char* name : {"a", "b", "c"}) entries.push_back({.name = name, .dtype = "U8", .shape = {4}, .bytes = 4});
  return st::plan_shards(entries, {{"note", "é"}}, max_bytes);
}

void save(const fs::path& path, char fill, std::optional<std::int64_t> max_bytes = {}) {
  st::Writer{path}.write(three_tensors(max_bytes),
                         [&](const st::Entry&, File& file) { file.write(std::string(4, fill)); });
}

Names names_in(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator{folder}) names.insert(entry.path().filename().string());
  return names;
}

}  // namespace

TEST_CASE("safetensors: a file gives its tensors in the order of their data") {
  const support::TempDir dir;
  support::write_file(dir / "w", file_with(R"({"a":{"dtype":"F16","shape":[],"data_offsets":[3,5],"extra":[1]},
      "z":{"dtype":"U8","shape":[1,3],"data_offsets":[0,3]},"none":{"dtype":"F32","shape":[0,7],"data_offsets":[3,3]},
      "__metadata__":{"k":"v"}}   )",
                                           "zzzaa"));
  const st::Reader reader{dir / "w"};
  REQUIRE(reader.tensors().size() == 3);
  CHECK(reader.tensors()[0].shape == std::vector<std::int64_t>{1, 3});
  CHECK(reader.tensors()[1].name == "none");
  CHECK(reader.metadata().at("k") == "v");
  CHECK(all_data(dir / "w") == "zzzaa");
}

TEST_CASE("safetensors: a bad file is refused with its name and the cause") {
  const auto one = [](const std::string& fields, const std::string& data) {
    return file_with(R"({"w":{)" + fields + "}}", data);
  };
  const std::string first = R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"U8","shape":[2],)";
  const std::vector<std::pair<std::string, std::string>> files{
      {"", "an empty file"},
      {"abc", "expected at least 8 bytes, got 3"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"},
      {"PK\3\4 and the rest of an archive", "pickle"},
      {"\x80\2\x8a\nl\xfc\x9c and more", "pickle"},
      {"<!doctype html><html>", "a web page"},
      {"some other text file", "the limit is 100000000"},
      {file_with("{\"w\":"), "not valid JSON"},
      {file_with("{\"\xff\":1}"), "not valid JSON"},
      {file_with(R"({"w":1,"w":2})"), "given twice"},
      {file_with("[]"), "must be a JSON object, got []"},
      {file_with("{\"w\":" + std::string(100'000, '[')), "limit of 32 levels"},
      {file_with(R"({"w\u001b":3})"), R"(tensor 'w\x1b' must be a JSON object, got 3)"},
      {file_with(R"({"__metadata__":{"step":3}})"), "must map strings to strings"},
      {one(R"("shape":[1],"data_offsets":[0,1])", "x"), "'w' has no dtype"},
      {one(R"("dtype":"F33","shape":[1],"data_offsets":[0,1])", "x"), "got \"F33\""},
      {one(R"("dtype":"U8","data_offsets":[0,1])", "x"), "'w' has no shape"},
      {one(R"("dtype":"U8","shape":[-1],"data_offsets":[0,1])", "x"), "got [-1]"},
      {one(R"("dtype":"U8","shape":[1.5],"data_offsets":[0,1])", "x"), "got [1.5]"},
      {one(R"("dtype":"U8","shape":[1],"data_offsets":[0,18446744073709551615])", "x"), "whole numbers"},
      {one(R"("dtype":"U8","shape":[1],"data_offsets":[1,0])", "x"), "must be [begin, end], got [1, 0]"},
      {one(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])", ""), "impossible shape"},
      {one(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])", "xxxx"), "needs 8 bytes, but its data_offsets span 4"},
      {one(R"("dtype":"U8","shape":[4],"data_offsets":[0,4])", "xxx"),
       "in tensor 'w': expected 4 bytes of data, got 3"},
      {one(R"("dtype":"U8","shape":[4],"data_offsets":[0,4])", "xxxxx"), "goes on after its last tensor"},
      {file_with(first + R"("data_offsets":[1,3]}})", "xxx"), "'b' overlaps another"},
      {file_with(first + R"("data_offsets":[3,5]}})", "xxxxx"), "'b' follows a gap"},
  };
  const support::TempDir dir;
  for (const auto& [content, cause] : files) {
    support::write_file(dir / "bad.safetensors", content);
    CHECK_THROWS_MATCHES(st::Reader{dir / "bad.safetensors"}, InputError,
                         MessageMatches(ContainsSubstring("bad.safetensors") && ContainsSubstring(cause)));
  }
}

TEST_CASE("safetensors: a header whose length looks like a pickle's signature is read") {
  const support::TempDir dir;
  support::write_file(dir / "w", file_with("{}" + std::string(0x0280 - 2, ' ')));
  CHECK(st::Reader{dir / "w"}.tensors().empty());
}

TEST_CASE("safetensors: a file cut off anywhere is called cut off") {
  const support::TempDir dir;
  save(dir / "w.safetensors", 'x');
  const std::string whole = support::read_file(dir / "w.safetensors");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    support::write_file(dir / "part", whole.substr(0, size));
    CHECK_THROWS_MATCHES(st::Reader{dir / "part"}, InputError, MessageMatches(ContainsSubstring("cut off")));
  }
}

TEST_CASE("safetensors: a bad folder or index is refused") {
  const support::TempDir dir;
  CHECK_THROWS_WITH(st::Reader{dir / "absent"}, ContainsSubstring("absent: no such file"));
  CHECK_THROWS_WITH(st::Reader{dir.path()}, ContainsSubstring("model.safetensors.index.json"));
  support::write_file(dir / "pytorch_model.bin", "PK");
  CHECK_THROWS_WITH(st::Reader{dir.path()}, ContainsSubstring("pytorch_model.bin, a pickle"));

  save(dir / "part.safetensors", 'x');
  const std::vector<std::pair<std::string, std::string>> indexes{
      {"{}", "must have a weight_map"},
      {R"({"weight_map":{"a":1}})", "'a' must map to a file in the index's folder"},
      {R"({"weight_map":{"a":"x/../../part.safetensors"}})", "in the index's folder"},
      {R"({"weight_map":{"a":"/part.safetensors"}})", "in the index's folder"},
      {R"({"weight_map":{"a":"gone.safetensors"}})", "gone.safetensors, which holds 'a', is missing"},
      {R"({"weight_map":{"d":"part.safetensors"}})", "'d' in this shard, which lacks it"},
  };
  for (const auto& [index, cause] : indexes) {
    support::write_file(dir / "model.safetensors.index.json", index);
    CHECK_THROWS_MATCHES(st::Reader{dir.path()}, InputError, MessageMatches(ContainsSubstring(cause)));
  }
}

TEST_CASE("safetensors: every tensor is aligned to its type") {
  const auto shards = st::plan_shards({{.name = "odd", .dtype = "U8", .shape = {3}, .bytes = 3},
                                       {.name = "half", .dtype = "F16", .shape = {1}, .bytes = 2},
                                       {.name = "wide", .dtype = "F64", .shape = {1}, .bytes = 8}},
                                      {}, {});
  REQUIRE(shards.size() == 1);
  CHECK(st::encode_header(shards[0], "w").size() % 8 == 0);
  for (const auto& entry : shards[0].entries) CHECK(entry.offset % (st::bits_of(entry.dtype).value_or(8) / 8) == 0);
}

TEST_CASE("safetensors: a save removes the shards of the one before, and nothing else") {
  const support::TempDir dir;
  const Names others{"config.json", "model-ema-00001-of-00002.safetensors", "model2-00001-of-00002.safetensors"};
  for (const auto& name : others) support::write_file(dir / name, "");
  const auto with_others = [&](Names names) {
    names.insert(others.begin(), others.end());
    return names;
  };
  const Names two{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                  "model.safetensors.index.json"};

  save(dir.path(), 'a');
  save(dir.path(), 'b', 1);
  CHECK(all_data(dir.path()) == std::string(12, 'b'));
  for (const char fill : {'c', 'd'}) {
    save(dir.path(), fill, 8);
    CHECK(names_in(dir.path()) == with_others(two));
    CHECK(all_data(dir / "model.safetensors") == std::string(12, fill));
    CHECK(all_data(dir / "model.safetensors.index.json") == std::string(12, fill));
  }
  save(dir.path(), 'e');
  CHECK(names_in(dir.path()) == with_others({"model.safetensors"}));
  CHECK(st::Reader{dir.path()}.metadata().at("note") == "é");
}

TEST_CASE("safetensors: the path says what to write") {
  const support::TempDir dir;
  save(dir / "new/v1.5", 'a');
  CHECK(names_in(dir / "new/v1.5") == Names{"model.safetensors"});
  save(dir / "indexed/w.safetensors.index.json", 'a');
  CHECK(names_in(dir / "indexed") == Names{"w-00001-of-00001.safetensors", "w.safetensors.index.json"});
  support::write_file(dir / "notes.txt", "mine");
  CHECK_THROWS_AS(save(dir / "notes.txt", 'a'), InputError);
  CHECK_THROWS_AS(save(dir / "notes.txt/w.safetensors", 'a'), torchtally::IoError);
  CHECK(support::read_file(dir / "notes.txt") == "mine");
}

TEST_CASE("safetensors: a save that fails leaves the folder as it was") {
  const auto before = GENERATE(4, 12);
  const auto after = GENERATE(4, 12);
  const std::string failing = GENERATE("a", "b", "c");
  const support::TempDir dir;
  save(dir.path(), 'o', before);
  const Names names = names_in(dir.path());
  const auto write = [&](const st::Entry& entry, File& file) {
    if (entry.name == failing) throw torchtally::IoError{"full"};
    file.write("nnnn");
  };
  CHECK_THROWS_AS(st::Writer{dir.path()}.write(three_tensors(after), write), torchtally::IoError);
  CHECK(names_in(dir.path()) == names);
  CHECK(all_data(dir.path()) == std::string(12, 'o'));
}

TEST_CASE("safetensors: a save that is killed leaves the old or the new weights, never a mix") {
  const support::TempDir dir;
  const support::TempDir notes;
  int kills_inside_a_save = 0;
  for (useconds_t attempt = 0; attempt < 60; ++attempt) {
    CAPTURE(attempt);
    // Attempts alternate between two alphabets, so no attempt can pass on the weights of the one before.
    const auto fill = [&](std::size_t number) {
      return static_cast<char>((attempt % 2 == 0 ? 'a' : 'A') + (number % 26));
    };
    const std::size_t pause_after = attempt % 5;
    support::write_file(notes / "saved", "");
    support::ChildProcess child{[&] {
      for (std::size_t number = 0; number < 1'000'000; ++number) {
        save(dir.path(), fill(number), number % 5 == 4 ? 12 : 4);
        std::ofstream{notes / "saved", std::ios::app} << '.';
        if (number == pause_after) static_cast<void>(std::raise(SIGSTOP));
      }
    }};
    REQUIRE(child.wait_until_stopped());
    REQUIRE(all_data(dir.path()) == std::string(12, fill(pause_after)));
    child.send(SIGCONT);
    usleep(300 * attempt);
    child.send(SIGKILL);
    REQUIRE(child.wait() == -SIGKILL);

    const std::size_t saved = support::read_file(notes / "saved").size();
    const std::string data = all_data(dir.path());
    CAPTURE(saved, data);
    REQUIRE((data == std::string(12, fill(saved - 1)) || data == std::string(12, fill(saved))));
    const auto is_scratch = [](const std::string& name) { return name.find("-saving-") != std::string::npos; };
    if (std::ranges::any_of(names_in(dir.path()), is_scratch)) ++kills_inside_a_save;
  }
  CHECK(kills_inside_a_save > 0);
  save(dir.path(), 'z');
  CHECK(names_in(dir.path()) == Names{"model.safetensors"});
}

}  // namespace safetensors_tests
