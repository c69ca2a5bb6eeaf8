#pragma once

// What LibTorch's schedulers count. The rates that they have set are saved with the optimizer.

#include <nlohmann/json.hpp>

#include "torchtally/torch/detail/private_members.hpp"

namespace torchtally::detail {

template <class Visitor>
void for_each_counter(torch::optim::LRScheduler& scheduler, const Visitor& visit) {
  visit("step_count", private_members::member<private_members::StepCount>(scheduler));
}

template <class Visitor>
void for_each_counter(torch::optim::ReduceLROnPlateauScheduler& scheduler, const Visitor& visit) {
  using private_members::member;
  visit("best", member<private_members::Best>(scheduler));
  visit("num_bad_epochs", member<private_members::BadEpochs>(scheduler));
  visit("cooldown_counter", member<private_members::CooldownLeft>(scheduler));
  visit("last_epoch", member<private_members::LastEpoch>(scheduler));
}

template <class Scheduler>
nlohmann::json save_scheduler(Scheduler& scheduler) {
  nlohmann::json state;
  for_each_counter(scheduler, [&](const char* name, const auto& counter) { state[name] = counter; });
  return state;
}

template <class Scheduler>
void load_scheduler(Scheduler& scheduler, const nlohmann::json& state) {
  for_each_counter(scheduler, [&](const char* name, auto& counter) { state.at(name).get_to(counter); });
}

}  // namespace torchtally::detail
