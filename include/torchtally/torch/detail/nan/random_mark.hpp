#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <mutex>
#include <optional>

#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/detail/private_members.hpp"

namespace torchtally::detail::nan_trace {

/// The state of the default generators at one moment. On a CPU, setting it makes no tensor, and copies nothing unless a
/// number has been drawn since.
class RandomMark {
 public:
  void set(c10::Device device) {
    if (!device.is_cpu()) {
      set_for_an_accelerator(device);
      return;
    }
    const std::scoped_lock lock{generator_->mutex_};
    const at::mt19937& engine = private_members::member<private_members::Engine>(*generator_);
    if (!is_at_the_mark(engine)) engine_ = engine;
    next_float_ = generator_->next_float_normal_sample();
    next_double_ = generator_->next_double_normal_sample();
  }

  void restore() const {
    if (of_an_accelerator_) {
      of_an_accelerator_->restore();
      return;
    }
    const std::scoped_lock lock{generator_->mutex_};
    generator_->set_engine(engine_);
    generator_->set_next_float_normal_sample(next_float_);
    generator_->set_next_double_normal_sample(next_double_);
  }

 private:
  [[gnu::noinline]] void set_for_an_accelerator(c10::Device device) { of_an_accelerator_ = RandomState::now(device); }

  /// The engine renews all its words at once, so a few of them stand for the rest.
  [[nodiscard]] bool is_at_the_mark(const at::mt19937& engine) const {
    const at::mt19937_data_pod& now = private_members::member<private_members::EngineData>(engine);
    const at::mt19937_data_pod& then = private_members::member<private_members::EngineData>(engine_);
    return now.seed_ == then.seed_ && now.left_ == then.left_ && now.next_ == then.next_ &&
           now.state_[0] == then.state_[0] && now.state_[1] == then.state_[1] && now.state_[2] == then.state_[2];
  }

  at::CPUGeneratorImpl* generator_ = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  std::optional<float> next_float_;
  std::optional<double> next_double_;
  std::optional<RandomState> of_an_accelerator_;
  at::mt19937 engine_;
};

}  // namespace torchtally::detail::nan_trace
