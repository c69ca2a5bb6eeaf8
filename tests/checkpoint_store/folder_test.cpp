#include <fmt/format.h>
#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/formats/checkpoint_pruning.hpp"
#include "torchtally/system/detail/available_memory.hpp"

namespace {

namespace fs = std::filesystem;
namespace detail = torchtally::detail;
namespace checkpoints = detail::checkpoints;
using support::check_refused;
using support::read_file;
using support::write_file;

struct Store {
  support::TempDir dir;
  std::vector<std::string> warnings;
  checkpoints::Warn warn = [this](const std::string& message) { warnings.push_back(message); };

  void prune(std::int64_t newest, std::int64_t limit, std::optional<std::int64_t> best) const {
    checkpoints::prune(dir.path(), newest, limit, best ? std::set{*best} : std::set<std::int64_t>{}, warn);
  }
  fs::path save(std::int64_t step, const std::string& content = "weights") const {
    const auto folder = checkpoints::folder_for(dir.path(), step);
    checkpoints::write(folder, [&](const fs::path& draft) { write_file(draft / "model", content); }, warn);
    return folder;
  }
  std::optional<fs::path> newest() const { return checkpoints::newest_good(dir.path(), warn); }
  /// In alphabetical order, without "checkpoint-".
  std::string names() const {
    std::set<std::string> found;
    for (const auto& entry : fs::directory_iterator{dir.path()}) {
      const std::string name = entry.path().filename().string();
      found.insert(name.starts_with("checkpoint-") ? name.substr(11) : name);
    }
    return fmt::format("{}", fmt::join(found, " "));
  }
};

void edit(const fs::path& file, const std::string& from, const std::string& to) {
  std::string text = read_file(file);
  write_file(file, text.replace(text.find(from), from.size(), to));
}

}  // namespace

TEST_CASE("CRC-32C gives RFC 3720's values, by either method and in any pieces") {
  CHECK(detail::crc32c("123456789") == 0xE3069283);
  CHECK(detail::crc32c(std::string(32, '\0')) == 0x8A9136AA);
  CHECK(detail::crc32c(std::string(32, '\xFF')) == 0x62A8AB43);
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
  std::string bytes;
  for (std::size_t size = 0; size < 100; ++size, bytes += static_cast<char>(random())) {
    const std::string_view all = bytes;
    const std::size_t cut = random() % (size + 1);
    CHECK(detail::crc32c(all.substr(cut), detail::crc32c(all.substr(0, cut))) == detail::crc32c_by_tables(all));
  }
}

TEST_CASE("A checkpoint's manifest has the documented form") {
  const support::TempDir dir;
  const fs::path folder = checkpoints::folder_for(dir / "new/output", 7);
  checkpoints::write(folder / "",
                     [&](const fs::path& draft) {
                       CHECK(draft == dir / "new/output/checkpoint-7.partial");
                       CHECK_FALSE(fs::exists(folder));
                       write_file(draft / "digits", "123456789");
                       write_file(draft / "sub folder/é", "");
                     },
                     {});
  CHECK(nlohmann::json::parse(read_file(folder / "manifest.json")) == nlohmann::json::parse(R"({
    "format": "torchtally checkpoint", "format_version": 1,
    "files": {"digits": {"bytes": 9, "crc32c": "e3069283"}, "sub folder/é": {"bytes": 0, "crc32c": "00000000"}}})"));
  CHECK_NOTHROW(checkpoints::verify(folder / ""));
}

TEST_CASE("Each kind of damage is named, with the folder and the file") {
  Store store;
  std::string weights(600'000, 'w');
  const fs::path folder = store.save(3, weights);
  const fs::path manifest = folder / "manifest.json";
  const auto refused = [&](std::string_view problem) {
    check_refused([&] { checkpoints::verify(folder); }, {folder.string(), problem});
  };
  SECTION("in a file") {
    weights.back() = 'v';
    write_file(folder / "model", weights);
    refused("model has the wrong checksum");
    write_file(folder / "model", weights + "w");
    refused("model is too long");
    write_file(folder / "model", "w");
    refused("model is cut off: expected 600000 bytes, got 1");
    fs::remove(folder / "model");
    refused("model is missing");
    fs::create_directory(folder / "model");
    refused("model is missing");
  }
  SECTION("in the manifest") {
    edit(manifest, "\"model\"", "\"../checkpoint-3/model\"");
    refused("manifest.json has a wrong name");
    edit(manifest, "\"format_version\": 1", "\"format_version\": 2");
    refused("newer format: its manifest.json gives version 2");
    fs::resize_file(manifest, 40);
    refused("is corrupt: manifest.json:");
    fs::resize_file(manifest, checkpoints::max_manifest_bytes + 1);
    refused("larger than the limit");
    write_file(manifest, R"({"name": "a web app"})");
    refused("is not a checkpoint");
    fs::remove(manifest);
    refused("is not a checkpoint: manifest.json is missing");
    fs::remove_all(folder);
    refused("does not exist");
    write_file(folder, "");
    refused("expected a folder");
  }
}

TEST_CASE("The newest good checkpoint is found by number, among other things") {
  Store store;
  CHECK_FALSE(checkpoints::newest_good(store.dir / "absent", {}));
  for (const char* name : {"checkpoint-500.partial", "checkpoint-600.removed", "checkpoint-700.corrupt", "checkpoint-",
                           "checkpoint-0800", "checkpoint--1", "checkpoint-99999999999999999999", "checkpoint-best"}) {
    write_file(store.dir / name / "model", "");
  }
  CHECK_FALSE(store.newest());
  store.save(100);
  store.save(9);
  CHECK(store.newest() == store.dir / "checkpoint-100");
  CHECK(store.warnings.empty());
  CHECK(store.names() == " -1 0800 100 700.corrupt 9 99999999999999999999 best");
}

TEST_CASE("A corrupt checkpoint is named and skipped, and is never deleted or counted") {
  Store store;
  const fs::path good = store.save(10);
  const std::string damaged = GENERATE("weighty", "cut");
  write_file(store.save(20) / "model", damaged);
  CHECK(store.newest() == good);
  REQUIRE(store.warnings.size() == 1);
  CHECK(store.warnings[0].find("checkpoint-20' is corrupt: model") != std::string::npos);

  SECTION("by pruning") {
    store.prune(20, 1, {});
    store.save(30);
    store.prune(30, 2, {});
    CHECK(store.names() == "10 20 30");
    store.prune(30, 1, {});
    CHECK(store.names() == "20 30");
  }
  SECTION("by saving its step again") {
    write_file(store.save(20) / "model", "");
    store.save(20);
    CHECK(store.newest() == store.dir / "checkpoint-20");
    store.prune(20, 1, {});
    CHECK(store.names() == "20 20.corrupt 20.corrupt-2");
    CHECK(read_file(store.dir / "checkpoint-20.corrupt/model") == damaged);
  }
  SECTION("until it is mended") {
    write_file(store.dir / "checkpoint-20/model", "weights");
    CHECK(store.newest() == store.dir / "checkpoint-20");
    store.prune(20, 1, {});
    CHECK(store.names() == "20");
  }
  SECTION("and with no good one, every start is refused") {
    write_file(good / "model", damaged);
    for (int start = 0; start < 2; ++start) {
      check_refused([&] { store.newest(); }, {"checkpoint-20", "no good checkpoint among the 2"});
    }
  }
}

TEST_CASE("A checkpoint of a newer format is not skipped, pruned or overwritten") {
  Store store;
  store.save(1);
  edit(store.save(2) / "manifest.json", "\"format_version\": 1", "\"format_version\": 2");
  check_refused([&] { store.newest(); }, {"checkpoint-2", "newer format"});
  store.save(3);
  store.prune(3, 1, {});
  store.save(2);
  CHECK(store.names() == "2 2.corrupt 3");
}

TEST_CASE("Pruning keeps the limit, with the newest and the best") {
  const auto [limit, best, kept] = GENERATE(table<int, std::optional<std::int64_t>, std::string>({{1, {}, "5"},
                                                                                                  {2, {}, "4 5"},
                                                                                                  {1, 2, "2 5"},
                                                                                                  {2, 2, "2 5"},
                                                                                                  {3, 2, "2 4 5"},
                                                                                                  {2, 5, "4 5"},
                                                                                                  {2, 0, "4 5"},
                                                                                                  {2, 6, "4 5"},
                                                                                                  {9, 2, "2 3 4 5"},
                                                                                                  {0, {}, "2 3 4 5"}}));
  Store store;
  Store elsewhere;
  for (int step = 2; step <= 6; ++step) store.save(step);
  write_file(store.dir / "checkpoint-0/pytorch_model.bin", "");
  fs::create_directory_symlink(elsewhere.save(1), store.dir / "checkpoint-1");
  store.prune(5, limit, best);
  CHECK(store.names() == "0 1 " + kept + " 6");
}

TEST_CASE("A save that cannot be finished leaves the old checkpoint and no draft") {
  Store store;
  const fs::path folder = store.save(1, "old");
  CHECK_THROWS_AS(checkpoints::write(folder, [](const fs::path&) { throw std::bad_alloc{}; }, {}), std::bad_alloc);
  const auto link = [](const fs::path& draft) { fs::create_symlink("../checkpoint-1/model", draft / "link"); };
  CHECK_THROWS_AS(checkpoints::write(folder, link, {}), torchtally::IoError);
  for (const char* name : {"manifest.json", "CORRUPT", "latin-1 \xE9"}) {
    const auto fill = [&](const fs::path& draft) { write_file(draft / name, "{}"); };
    CHECK_THROWS_AS(checkpoints::write(folder, fill, {}), torchtally::IoError);
  }
  CHECK(read_file(folder / "model") == "old");
  CHECK(store.names() == "1");
  CHECK(read_file(store.save(1, "new") / "model") == "new");
  CHECK(store.names() == "1");
}

TEST_CASE("Available memory is the least that the host, any cgroup and ulimit leave") {
  const support::TempDir root;
  const auto available = [&] { return detail::available_memory_bytes(root.path().string()); };
  CHECK_FALSE(available());
  write_file(root / "proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 100 kB\n");
  CHECK(available() == 102'400);

  write_file(root / "proc/self/cgroup", "0::/job/task\n");
  write_file(root / "proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n");
  write_file(root / "cg/job/task/memory.max", "50000\n");
  write_file(root / "cg/job/task/memory.current", "30000\n");
  write_file(root / "cg/job/task/memory.stat", "inactive_file 5000\nactive_file 15000\nshmem 7000\n");
  CHECK(available() == 40'000);
  write_file(root / "cg/job/memory.max", "90000\n");  // A wider limit, which other tasks have nearly filled.
  write_file(root / "cg/job/memory.current", "85000\n");
  CHECK(available() == 5'000);

  write_file(root / "proc/self/status", "VmSize:\t 3 kB\nVmData:\t 1 kB\n");
  write_file(root / "proc/self/limits",
             "Max data size   unlimited  unlimited  bytes\nMax address space   4096  9999  bytes\n");
  CHECK(available() == 1024);
  write_file(root / "cg/job/memory.current", "95000\n");
  CHECK(available() == 0);
#ifdef __linux__
  CHECK(detail::available_memory_bytes() > 0);
#endif
}
