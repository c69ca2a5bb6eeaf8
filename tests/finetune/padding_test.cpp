// finetune computes padding only in attention, and its findings must know that.

#include <algorithm>

#include "finetune/reference.hpp"
#include "torchtally/core/diagnosis.hpp"

namespace reference {

TEST_CASE_METHOD(Finetune, "finetune is promised no gain for the padding that it leaves out") {
  // One long row to three short rows, and every batch alike, so that Mfu cannot tell what padding costs.
  std::string rows;
  for (int row = 0; row < 24; ++row)
    rows += json{{"input_ids", std::vector<int>(row % 4 == 0 ? 16 : 4, 7)}}.dump() + '\n';
  support::write_file(dir / "train.jsonl", rows);

  const auto check = [&](const Strings& settings) {
    fs::remove_all(out);
    tt::TrainOutput output = train(settings);
    CHECK(output.metrics.number("padding_fraction") == 1 - (28.0 / 64));
    // Attention over 16 x 16 positions for rows of 4, against all that the four rows take.
    const double exact = 128.0 * 3 * (256 - 16) / ((128.0 * 4 * 256) + (28 * 27'648));
    CHECK_THAT(output.metrics.number("padding_flops_fraction").value(), WithinRel(exact, 0.2));
    output.time.step = output.train_runtime = 100;  // Long enough for a finding.
    CHECK(std::ranges::count(tt::diagnose(output), "padding", &tt::Finding::kind) == 0);
  };
  check({"max_steps=4"});
  check({"max_steps=4", "callbacks.mfu.flops_per_token=1000"});
}

}  // namespace reference
