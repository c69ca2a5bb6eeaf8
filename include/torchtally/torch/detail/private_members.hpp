#pragma once

// LibTorch gives no way to save a scheduler, to read an archive without pickling it, to read an operator's inputs
// without NDEBUG, to look at a generator without copying it, to ask a sampler for its size, or to ask a backward pass
// whether it creates a graph. An explicit instantiation may name a private member, which is how these are reached.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>
#include <torch/data/samplers.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <torch/serialize/archive.h>

namespace torchtally::detail::private_members {

template <class Tag, auto Member>
struct Expose {
  friend Tag::Pointer pointer_to(Tag /*tag*/) { return Member; }
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TORCHTALLY_EXPOSE(Tag, Owner, Type, member) \
  struct Tag {                                      \
    using Pointer = Type Owner::*;                  \
    friend Pointer pointer_to(Tag);                 \
  };                                                \
  template struct Expose<Tag, &Owner::member>
// NOLINTEND(bugprone-macro-parentheses)

TORCHTALLY_EXPOSE(Written, torch::serialize::OutputArchive, torch::jit::Module, module_);
TORCHTALLY_EXPOSE(ToBeRead, torch::serialize::InputArchive, torch::jit::Module, module_);
TORCHTALLY_EXPOSE(StepCount, torch::optim::LRScheduler, unsigned, step_count_);
TORCHTALLY_EXPOSE(Best, torch::optim::ReduceLROnPlateauScheduler, float, best);
TORCHTALLY_EXPOSE(BadEpochs, torch::optim::ReduceLROnPlateauScheduler, int, num_bad_epochs);
TORCHTALLY_EXPOSE(CooldownLeft, torch::optim::ReduceLROnPlateauScheduler, int, cooldown_counter);
TORCHTALLY_EXPOSE(LastEpoch, torch::optim::ReduceLROnPlateauScheduler, int, last_epoch);
TORCHTALLY_EXPOSE(RecordedInputs, at::RecordFunction, c10::ArrayRef<const c10::IValue>, inputs_);
TORCHTALLY_EXPOSE(AutogradModes, at::ThreadLocalState, c10::AutogradState, autograd_tls_);
TORCHTALLY_EXPOSE(Engine, at::CPUGeneratorImpl, at::mt19937, engine_);
TORCHTALLY_EXPOSE(EngineData, at::mt19937, at::mt19937_data_pod, data_);
TORCHTALLY_EXPOSE(RandomIndices, torch::data::samplers::RandomSampler, at::Tensor, indices_);
TORCHTALLY_EXPOSE(SequenceSize, torch::data::samplers::SequentialSampler, std::size_t, size_);

#undef TORCHTALLY_EXPOSE

template <class Tag, class Owner>
auto& member(Owner& owner) {
  return owner.*pointer_to(Tag{});
}

}  // namespace torchtally::detail::private_members
