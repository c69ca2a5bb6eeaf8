#pragma once

#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/hooks.hpp"

namespace torchtally {

/// What is registered before training: callbacks, trackers, attached objects and metadata. The base of Run and Trainer.
class RunSetup {
 public:
  /// Keeps a copy, and returns a reference to it. Callbacks fire in the order in which they were added.
  template <class T>
    requires std::derived_from<std::remove_cvref_t<T>, Callback>
  std::remove_cvref_t<T>& add_callback(T&& callback) {
    return add_callback(copy_whole("add_callback", std::forward<T>(callback)));
  }
  template <std::derived_from<Callback> T>
  T& add_callback(std::shared_ptr<T> callback) {
    require_open("add_callback");
    if (!callback) detail::fail("Run", "add_callback needs a callback, got a null pointer");
    T& added = *callback;
    callbacks_.push_back({std::move(callback), detail::overridden_hooks(added)});
    return added;
  }

  template <class T>
    requires std::derived_from<std::remove_cvref_t<T>, Tracker>
  std::remove_cvref_t<T>& add_tracker(T&& tracker) {
    return add_tracker(copy_whole("add_tracker", std::forward<T>(tracker)));
  }
  template <std::derived_from<Tracker> T>
  T& add_tracker(std::shared_ptr<T> tracker) {
    require_open("add_tracker");
    if (!tracker) detail::fail("Run", "add_tracker needs a tracker, got a null pointer");
    T& added = *tracker;
    trackers_.push_back(std::move(tracker));
    return added;
  }

  /// Lets hooks reach an object as ctx.get<T>(). An lvalue is borrowed, an rvalue owned.
  template <class T>
  void attach(T&& object) {
    attachments_.set(detail::borrow_or_own(std::forward<T>(object)));
  }

  /// Facts about the run for trackers, as a JSON object. Later keys replace earlier ones.
  void add_metadata(const nlohmann::json& metadata) {
    require_open("add_metadata");
    if (!metadata.is_object()) detail::fail("Run", "metadata must be a JSON object, got {}", metadata.type_name());
    metadata_.update(metadata);
  }
  [[nodiscard]] const nlohmann::json& metadata() const { return metadata_; }

  /// Registers all that another set-up holds, after what is here. The two then share those objects.
  void add_all(const RunSetup& other) {
    require_open("add_all");
    callbacks_.insert(callbacks_.end(), other.callbacks_.begin(), other.callbacks_.end());
    trackers_.insert(trackers_.end(), other.trackers_.begin(), other.trackers_.end());
    attachments_.add_all(other.attachments_);
    metadata_.update(other.metadata_);
  }

  /// The first callback of this type; null if there is none.
  template <std::derived_from<Callback> T>
  [[nodiscard]] T* find_callback() const {
    for (const Registered& registered : callbacks_) {
      if (auto* found = dynamic_cast<T*>(registered.callback.get())) return found;
    }
    return nullptr;
  }

  // A function of one Context& for each hook. These may be called more than once.
  template <class Function>
  void on_train_begin(Function function) {
    add_lambda(detail::Hook::train_begin, std::move(function));
  }
  template <class Function>
  void on_epoch_begin(Function function) {
    add_lambda(detail::Hook::epoch_begin, std::move(function));
  }
  template <class Function>
  void on_step_begin(Function function) {
    add_lambda(detail::Hook::step_begin, std::move(function));
  }
  template <class Function>
  void on_substep_end(Function function) {
    add_lambda(detail::Hook::substep_end, std::move(function));
  }
  template <class Function>
  void on_pre_optimizer_step(Function function) {
    add_lambda(detail::Hook::pre_optimizer_step, std::move(function));
  }
  template <class Function>
  void on_optimizer_step(Function function) {
    add_lambda(detail::Hook::optimizer_step, std::move(function));
  }
  template <class Function>
  void on_step_end(Function function) {
    add_lambda(detail::Hook::step_end, std::move(function));
  }
  template <class Function>
  void on_gather(Function function) {
    add_lambda(detail::Hook::gather, std::move(function));
  }
  template <class Function>
  void on_log(Function function) {
    add_lambda(detail::Hook::log, std::move(function));
  }
  template <class Function>
  void on_evaluate(Function function) {
    add_lambda(detail::Hook::evaluate, std::move(function));
  }
  template <class Function>
  void on_save(Function function) {
    add_lambda(detail::Hook::save, std::move(function));
  }
  template <class Function>
  void on_epoch_end(Function function) {
    add_lambda(detail::Hook::epoch_end, std::move(function));
  }
  template <class Function>
  void on_train_end(Function function) {
    add_lambda(detail::Hook::train_end, std::move(function));
  }
  template <class Function>
  void on_exception(Function function) {
    static_assert(is_hook<Function, Context&, const std::exception_ptr&>,
                  "on_exception takes a function of the form void(torchtally::Context&, std::exception_ptr)");
    add_function(std::nullopt, [shared = std::make_shared<Function>(std::move(function))](
                                   Context& ctx, const std::exception_ptr& error) { (*shared)(ctx, error); });
  }

 protected:
  struct Registered {
    std::shared_ptr<Callback> callback;
    detail::HookSet hooks;
  };

  [[nodiscard]] const std::vector<Registered>& callbacks() const { return callbacks_; }
  [[nodiscard]] const std::vector<std::shared_ptr<Tracker>>& trackers() const { return trackers_; }
  [[nodiscard]] const detail::Attachments& attachments() const { return attachments_; }
  /// While training, nothing more can be registered.
  void seal(bool sealed) { sealed_ = sealed; }

 private:
  template <class Function, class... Parameters>
  static constexpr bool is_hook = requires { requires std::is_void_v<std::invoke_result_t<Function&, Parameters...>>; };

  void require_open(std::string_view call) const {
    if (sealed_) detail::fail<std::logic_error>("Run", "{} must come before training begins", call);
  }

  template <class T>
  static std::shared_ptr<std::remove_cvref_t<T>> copy_whole(std::string_view call, T&& object) {
    using Type = std::remove_cvref_t<T>;
    if (typeid(object) != typeid(Type)) {
      detail::fail("Run", "{} would slice a {} to a {}; pass it as its own type, or in a std::shared_ptr", call,
                   detail::type_name(typeid(object)), detail::type_name(typeid(Type)));
    }
    return std::make_shared<Type>(std::forward<T>(object));
  }

  template <class Function>
  void add_lambda(detail::Hook hook, Function function) {
    static_assert(is_hook<Function, Context&>, "a hook takes a function of the form void(torchtally::Context&)");
    // Shared, as std::function cannot hold a function that only moves.
    add_function(hook, [shared = std::make_shared<Function>(std::move(function))](
                           Context& ctx, const std::exception_ptr& /*error*/) { (*shared)(ctx); });
  }

  void add_function(std::optional<detail::Hook> hook, detail::LambdaCallback::Function function) {
    require_open("a hook's lambda");
    detail::HookSet hooks;
    if (hook) hooks.set(static_cast<std::size_t>(*hook));
    callbacks_.push_back({std::make_shared<detail::LambdaCallback>(hook, std::move(function)), hooks});
  }

  std::vector<Registered> callbacks_;
  std::vector<std::shared_ptr<Tracker>> trackers_;
  detail::Attachments attachments_;
  nlohmann::json metadata_ = nlohmann::json::object();
  bool sealed_ = false;
};

}  // namespace torchtally
