// With libFuzzer, runs the target that FUZZ_TARGET names. Without, runs every target on its seeds.
#include <array>
#include <cstdint>
#include <map>
#include <random>

#include "exported_targets.hpp"
#include "format_targets.hpp"
#include "run_targets.hpp"

namespace {

const std::map<std::string, bool (*)(std::string_view)> targets{{"checkpoint_manifest", fuzz::checkpoint_manifest},
                                                                {"exported_formula", fuzz::exported_formula},
                                                                {"exported_graph", fuzz::exported_graph},
                                                                {"exported_weights", fuzz::exported_weights},
                                                                {"lenient_json", fuzz::lenient_json},
                                                                {"reported_run", fuzz::reported_run},
                                                                {"resumed_events", fuzz::resumed_events},
                                                                {"resumed_metrics", fuzz::resumed_metrics},
                                                                {"rules", fuzz::rules},
                                                                {"run_state", fuzz::run_state},
                                                                {"safetensors_header", fuzz::safetensors_header},
                                                                {"safetensors_index", fuzz::safetensors_index},
                                                                {"stored_media", fuzz::stored_media},
                                                                {"synced_metrics", fuzz::synced_metrics},
                                                                {"text_file", fuzz::text_file}};

}  // namespace

#ifdef TORCHTALLY_LIBFUZZER

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

/// Changed bytes mostly break JSON, so every other change swaps one whole value for one at an edge.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  constexpr std::array edges{"null",
                             "true",
                             "[]",
                             "{}",
                             R"("")",
                             R"("\u001b\u0000")",
                             R"("NaN")",
                             "0",
                             "-1",
                             "-0.0",
                             "0.5",
                             "5e-324",
                             "1e19",
                             "1e308",
                             "-1e308",
                             "4294967297",
                             "9007199254740992",
                             "9223372036854775807",
                             "-9223372036854775808",
                             "18446744073709551615",
                             R"({"$non_finite":"NaN"})",
                             R"({"$non_finite":"Infinity"})"};
  std::minstd_rand random{seed};
  std::string text{reinterpret_cast<const char*>(data), size};
  const std::size_t before = text.find_first_of(":[,", random() % (size + 1));
  const std::size_t after = text.find_first_of(",]}", before + 1);
  if (random() % 2 == 0 || before == std::string::npos) return LLVMFuzzerMutate(data, size, max_size);
  text.replace(before + 1, after - before - 1, edges.at(random() % edges.size()));
  return text.copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target = [] {
    const char* name = std::getenv("FUZZ_TARGET");
    fuzz::require(name != nullptr && targets.contains(name), "FUZZ_TARGET names a folder of tests/fuzz/seeds");
    return targets.at(name);
  }();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}

#else

/// A seed is taken unless its name begins with "bad": one that has gone stale would leave its parser unfuzzed.
int main(int argc, char** argv) {
  fuzz::require(argc == 2, "the argument is the folder of seeds");
  for (const auto& [name, target] : targets) {
    int taken = 0;
    for (const auto& seed : std::filesystem::directory_iterator{std::filesystem::path{argv[1]} / name}) {
      const bool is_good = !seed.path().filename().string().starts_with("bad");
      fmt::print(stderr, "{}\n", seed.path().string());
      fuzz::require(target(support::read_file(seed.path())) == is_good, is_good ? "it is taken" : "it is refused");
      taken += is_good ? 1 : 0;
    }
    fuzz::require(taken > 0, name + " has a good seed");
  }
}

#endif
