// The real program, as several processes under mpirun.

#include "finetune/restarts.hpp"

namespace reference {

static Strings mpirun(int ranks) {
#ifndef TESTS_HAVE_MPI
  SKIP("MPI was not found");
#endif
  return {"mpirun", "--allow-run-as-root", "--oversubscribe", "-n", std::to_string(ranks)};
}

TEST_CASE_METHOD(Finetune, "three ranks log what Hugging Face's Trainer logs with an accumulation of three") {
  const Strings evaluate{"validation_file=" + (dir / "train.jsonl").string(), "eval_steps=20"};
  const tt::TrainOutput alone = train(evaluate);
  fs::remove_all(out);
  launcher = mpirun(3);
  REQUIRE(run({"gradient_accumulation_steps=1"}) == 0);
  check_logs_as_hugging_face();
  const json metrics = read_json(out / "train_output.json").at("metrics");
  CHECK(metrics.at("world_size") == 3);
  CHECK(metrics.at("total_flops") == alone.metrics.number("total_flops").value());
  CHECK(fs::exists(out / "model/model.safetensors"));

  REQUIRE(run({"gradient_accumulation_steps=1", "overwrite_output_dir=true", evaluate[0], evaluate[1]}) == 0);
  CHECK_THAT(json::parse(support::read_lines(out / "metrics.jsonl").at(20)).at("eval_loss").get<double>(),
             WithinRel(alone.log_history.at(20).logs.number("eval_loss").value(), 1e-5));
}

TEST_CASE_METHOD(Restarts, "a job that loses a rank ends, and its restart finishes as the unbroken job does") {
  launcher = mpirun(2);
  settings.insert(settings.end(), {"save_steps=7", "save_total_limit=1", "logging_steps=4"});
  remember_the_unbroken_run();
  for (const int signal : {SIGKILL, SIGSTOP, SIGTERM}) {
    CAPTURE(signal);
    Strings impatient = settings;
    // Only where it is needed, as a slow disk could also use it up.
    if (signal == SIGSTOP) impatient.emplace_back("ddp_timeout=5");
    Child job{command(impatient)};
    job.wait_for_lines(3);
    job.send_to_rank(1, signal);
    CHECK(job.end_with(0) == (signal == SIGKILL ? 128 + SIGKILL : signal == SIGSTOP ? 5 : 75));
    CHECK_FALSE(fs::exists(out / "model"));
  }
  CHECK(read_json(out / "train_output.json").at("stop_reason") == "signal SIGTERM");
  finish_and_compare();
}

TEST_CASE_METHOD(Restarts, "an exception on one rank reaches the others, and the job resumes") {
  launcher = mpirun(2);
  settings.insert(settings.end(), {"save_steps=7", "logging_steps=4", "save_in_background=false"});
  remember_the_unbroken_run();
  {
    // The first rank's next save fails.
    Child job{command(settings)};
    job.wait_for_lines(3);
    job.send_to_rank(1, SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds{500});
    fs::rename(out, dir / "moved");
    support::write_file(out, "in the way");
    job.send_to_rank(1, SIGCONT);
    const int code = job.end_with(0);
    CHECK((code == 3 || code == 5));
  }
  fs::remove(out);
  fs::rename(dir / "moved", out);
  finish_and_compare();
}

TEST_CASE_METHOD(Finetune, "finetune never trains separate copies") {
  launcher = {"env", "-u", "MASTER_ADDR", "RANK=1", "WORLD_SIZE=2"};
  check_refused({}, {"rank 1 of 2", "no backend"});
}

}  // namespace reference
