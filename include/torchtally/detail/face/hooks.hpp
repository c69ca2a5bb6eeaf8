#pragma once

#include <array>
#include <bitset>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>

#include "torchtally/core/callback.hpp"

namespace torchtally::detail {

/// The hooks that take only a Context.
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
  train_end
};

using HookMember = void (Callback::*)(Context&);
inline constexpr std::array hook_members{&Callback::on_train_begin,
                                         &Callback::on_epoch_begin,
                                         &Callback::on_step_begin,
                                         &Callback::on_substep_end,
                                         &Callback::on_pre_optimizer_step,
                                         &Callback::on_optimizer_step,
                                         &Callback::on_step_end,
                                         &Callback::on_gather,
                                         &Callback::on_log,
                                         &Callback::on_evaluate,
                                         &Callback::on_save,
                                         &Callback::on_epoch_end,
                                         &Callback::on_train_end};

inline constexpr std::array<std::string_view, hook_members.size()> hook_names{
    "on_train_begin",    "on_epoch_begin", "on_step_begin", "on_substep_end", "on_pre_optimizer_step",
    "on_optimizer_step", "on_step_end",    "on_gather",     "on_log",         "on_evaluate",
    "on_save",           "on_epoch_end",   "on_train_end"};

using HookSet = std::bitset<hook_members.size()>;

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
  static_assert(inherited.size() == hook_members.size());
  HookSet hooks;
  for (std::size_t hook = 0; hook < hooks.size(); ++hook) hooks[hook] = !inherited.at(hook);
  return hooks;
}

/// A callback made of one function, for one hook.
class LambdaCallback final : public Callback {
 public:
  using Function = std::function<void(Context&, const std::exception_ptr&)>;

  LambdaCallback(std::optional<Hook> hook, Function function) : hook_(hook), function_(std::move(function)) {}

  [[nodiscard]] std::string name() const override { return "a lambda"; }

  void on_train_begin(Context& ctx) override { call(Hook::train_begin, ctx); }
  void on_epoch_begin(Context& ctx) override { call(Hook::epoch_begin, ctx); }
  void on_step_begin(Context& ctx) override { call(Hook::step_begin, ctx); }
  void on_substep_end(Context& ctx) override { call(Hook::substep_end, ctx); }
  void on_pre_optimizer_step(Context& ctx) override { call(Hook::pre_optimizer_step, ctx); }
  void on_optimizer_step(Context& ctx) override { call(Hook::optimizer_step, ctx); }
  void on_step_end(Context& ctx) override { call(Hook::step_end, ctx); }
  void on_gather(Context& ctx) override { call(Hook::gather, ctx); }
  void on_log(Context& ctx) override { call(Hook::log, ctx); }
  void on_evaluate(Context& ctx) override { call(Hook::evaluate, ctx); }
  void on_save(Context& ctx) override { call(Hook::save, ctx); }
  void on_epoch_end(Context& ctx) override { call(Hook::epoch_end, ctx); }
  void on_train_end(Context& ctx) override { call(Hook::train_end, ctx); }
  void on_exception(Context& ctx, std::exception_ptr error) override { call(std::nullopt, ctx, error); }

 private:
  void call(std::optional<Hook> hook, Context& ctx, const std::exception_ptr& error = nullptr) {
    if (hook == hook_) function_(ctx, error);
  }

  std::optional<Hook> hook_;  // Absent: on_exception.
  Function function_;
};

/// What a callback's time in a hook is booked under. A lambda has only its hook to be known by.
inline std::string account_name(const Callback& callback, std::size_t hook) {
  return typeid(callback) == typeid(LambdaCallback) ? std::string{hook_names.at(hook)} + " lambda" : callback.name();
}

}  // namespace torchtally::detail
