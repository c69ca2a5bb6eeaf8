#pragma once

#include <array>
#include <bitset>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <typeinfo>

#include "torchtally/core/callback.hpp"

namespace torchtally::detail {

enum class Hook : std::uint8_t {
  train_begin,
  epoch_begin,
  step_begin,
  substep_end,
  pre_optimizer_step,
  optimizer_step,
  step_end,
  gather,
  log,
  evaluate,
  save,
  epoch_end,
  train_end,
  exception  // The one that takes more than a Context.
};

using HookMember = void (Callback::*)(Context&);

struct HookEntry {
  HookMember member;
  std::string_view name;
};

/// In the order of Hook.
inline constexpr std::array<HookEntry, static_cast<std::size_t>(Hook::exception)> hook_table{{
    {&Callback::on_train_begin, "on_train_begin"},
    {&Callback::on_epoch_begin, "on_epoch_begin"},
    {&Callback::on_step_begin, "on_step_begin"},
    {&Callback::on_substep_end, "on_substep_end"},
    {&Callback::on_pre_optimizer_step, "on_pre_optimizer_step"},
    {&Callback::on_optimizer_step, "on_optimizer_step"},
    {&Callback::on_step_end, "on_step_end"},
    {&Callback::on_gather, "on_gather"},
    {&Callback::on_log, "on_log"},
    {&Callback::on_evaluate, "on_evaluate"},
    {&Callback::on_save, "on_save"},
    {&Callback::on_epoch_end, "on_epoch_end"},
    {&Callback::on_train_end, "on_train_end"},
}};

using HookSet = std::bitset<hook_table.size()>;

template <class Member>
concept Inherited = std::same_as<Member, HookMember>;

/// The hooks that may do something, so that a run need not time the others. In doubt, all.
template <class T>
HookSet overridden_hooks(const T& callback) {
  if (typeid(callback) != typeid(T) || std::same_as<T, Callback>) return HookSet{}.set();
  const std::array inherited{
      requires { requires Inherited<decltype(&T::on_train_begin)>; },
      requires { requires Inherited<decltype(&T::on_epoch_begin)>; },
      requires { requires Inherited<decltype(&T::on_step_begin)>; },
      requires { requires Inherited<decltype(&T::on_substep_end)>; },
      requires { requires Inherited<decltype(&T::on_pre_optimizer_step)>; },
      requires { requires Inherited<decltype(&T::on_optimizer_step)>; },
      requires { requires Inherited<decltype(&T::on_step_end)>; },
      requires { requires Inherited<decltype(&T::on_gather)>; },
      requires { requires Inherited<decltype(&T::on_log)>; },
      requires { requires Inherited<decltype(&T::on_evaluate)>; },
      requires { requires Inherited<decltype(&T::on_save)>; },
      requires { requires Inherited<decltype(&T::on_epoch_end)>; },
      requires { requires Inherited<decltype(&T::on_train_end)>; },
  };
  static_assert(inherited.size() == hook_table.size());
  HookSet hooks;
  for (std::size_t hook = 0; hook < hooks.size(); ++hook) hooks[hook] = !inherited.at(hook);
  return hooks;
}

}  // namespace torchtally::detail
