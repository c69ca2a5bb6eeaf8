#pragma once

// A job of two processes under NCCL alone, as the wheel gives it under torchrun. The test's own process is rank 0.

#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "cuda/on_null_cuda.hpp"
#include "torchtally/torchtally.hpp"

namespace support {

inline c10::intrusive_ptr<c10d::TCPStore> store_on_a_free_port() {
  return c10::make_intrusive<c10d::TCPStore>("127.0.0.1",
                                             c10d::TCPStoreOptions{.port = 0, .isServer = true, .waitWorkers = false});
}

/// Trains a small model. Rank r counts r + 1 tokens a batch.
inline torchtally::TrainOutput train_on(const torchtally::Job& job, const torchtally::TrainingArguments& args,
                                        const torchtally::RunSetup& hooks = {}) {
  torch::nn::Sequential model{torch::nn::Linear{8, 8}, torch::nn::ReLU{}, torch::nn::Linear{8, 8}};
  model->to(job.device);
  const std::vector<torch::Tensor> batches(64, torch::ones({4, 8}, job.device));
  const auto step = [&](const torch::Tensor& batch) {
    return torchtally::StepResult{model->forward(batch).mean(), {.tokens = job.group->rank() + 1}};
  };
  torchtally::Trainer trainer{model, torchtally::AdamW{model->parameters()}, batches, step, args, job.environment()};
  trainer.add_all(hooks);
  return trainer.train();
}

/// Make it before the process uses CUDA, as it forks.
class TwoRanks {
 public:
  /// Rank 1 runs `second`, and exits with 1 if that throws.
  explicit TwoRanks(const std::function<void(const torchtally::Job&)>& second, double timeout = 250) {
    null_cuda::set({.gpus = 2});
    ::setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
    ::setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 1);
    ::setenv("MASTER_ADDR", "127.0.0.1", 1);
    ::setenv("MASTER_PORT", std::to_string(agent_->getPort()).c_str(), 1);
    ::setenv("WORLD_SIZE", "2", 1);
    other.emplace([&] { second(join_as("1", timeout)); });
    job = join_as("0", timeout);
  }

 private:
  static torchtally::Job join_as(const char* rank, double timeout) {
    ::setenv("RANK", rank, 1);
    ::setenv("LOCAL_RANK", rank, 1);
    return torchtally::join_job({.timeout = timeout});
  }

  c10::intrusive_ptr<c10d::TCPStore> agent_ = store_on_a_free_port();

 public:
  std::optional<ChildProcess> other;
  torchtally::Job job;
};

}  // namespace support
