#pragma once

#include <concepts>
#include <exception>
#include <memory>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/registrations.hpp"

namespace torchtally {

class Run;

namespace detail {
struct RunAccess;
}  // namespace detail

/// What is registered before training: callbacks, trackers, attached objects and metadata. It is the base of Run and
/// Trainer. Once training has begun, adding throws a std::logic_error; only attach() still works.
class RunSetup {
 public:
  /// Makes a set-up with nothing in it.
  RunSetup();
  /// A copy shares the callbacks, trackers and attached objects of the original.
  RunSetup(const RunSetup& other);
  /// Takes over all that `other` has registered.
  RunSetup(RunSetup&& other) noexcept;
  /// Replaces what is registered here. The two set-ups then share their objects.
  RunSetup& operator=(const RunSetup& other);
  /// Replaces what is registered here by all that `other` has registered.
  RunSetup& operator=(RunSetup&& other) noexcept;
  /// Lets go of the callbacks, trackers and attached objects.
  ~RunSetup();

  /// Keeps a copy of the callback, and returns a reference to that copy. Callbacks fire in the order in which they were
  /// added. Passing a callback as one of its bases would slice it, and throws an InputError.
  template <class T>
    requires std::derived_from<std::remove_cvref_t<T>, Callback>
  std::remove_cvref_t<T>& add_callback(T&& callback) {
    return add_callback(copy_whole("add_callback", std::forward<T>(callback)));
  }
  /// Adds the callback itself, and not a copy. The pointer must not be null.
  template <std::derived_from<Callback> T>
  T& add_callback(std::shared_ptr<T> callback) {
    T* added = callback.get();
    keep(std::move(callback), added != nullptr ? detail::overridden_hooks(*added) : detail::HookSet{});
    return *added;
  }

  /// Keeps a copy of the tracker, and returns a reference to that copy. Read it only after the run has ended, because
  /// the tracker runs on a thread of its own.
  template <class T>
    requires std::derived_from<std::remove_cvref_t<T>, Tracker>
  std::remove_cvref_t<T>& add_tracker(T&& tracker) {
    return add_tracker(copy_whole("add_tracker", std::forward<T>(tracker)));
  }
  /// Adds the tracker itself, and not a copy. The pointer must not be null.
  template <std::derived_from<Tracker> T>
  T& add_tracker(std::shared_ptr<T> tracker) {
    T* added = tracker.get();
    keep(std::shared_ptr<Tracker>{std::move(tracker)});
    return *added;
  }

  /// Lets hooks reach an object as `ctx.get<T>()`. An lvalue is borrowed, and an rvalue is owned. A later object of the
  /// same type replaces the earlier object. The exception is ModelFootprint, of which several add up.
  template <class T>
  void attach(T&& object) {
    if constexpr (std::is_lvalue_reference_v<T>) {
      registered_.attachments.borrow(typeid(std::remove_reference_t<T>*), std::addressof(object), registered_.sealed);
    } else {
      registered_.attachments.set(typeid(T*), std::make_shared<T>(std::forward<T>(object)), registered_.sealed);
    }
  }

  /// Adds facts about the run for trackers and the report. It must be a JSON object. Later keys replace earlier ones.
  void add_metadata(const nlohmann::json& metadata);
  /// All that add_metadata() was given.
  [[nodiscard]] const nlohmann::json& metadata() const { return registered_.metadata; }

  /// Registers all that another set-up holds, after what is here. The two then share those objects. Throws an
  /// InputError if `other` is this set-up itself.
  void add_all(const RunSetup& other);

  /// The first callback of this type, or null if there is none.
  template <std::derived_from<Callback> T>
  [[nodiscard]] T* find_callback() const {
    for (const detail::Listener& listener : registered_.listeners) {
      if (auto* found = dynamic_cast<T*>(listener.callback.get())) return found;
    }
    return nullptr;
  }

  /// Adds a function of the form `void(Context&)` to the hook Callback::on_train_begin(). A hook may get any number of
  /// functions. Functions and callbacks fire in the order in which they were added.
  template <class Function>
  void on_train_begin(Function function) {
    add_lambda(detail::Hook::train_begin, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_epoch_begin().
  template <class Function>
  void on_epoch_begin(Function function) {
    add_lambda(detail::Hook::epoch_begin, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_step_begin().
  template <class Function>
  void on_step_begin(Function function) {
    add_lambda(detail::Hook::step_begin, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_substep_end().
  template <class Function>
  void on_substep_end(Function function) {
    add_lambda(detail::Hook::substep_end, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_pre_optimizer_step().
  template <class Function>
  void on_pre_optimizer_step(Function function) {
    add_lambda(detail::Hook::pre_optimizer_step, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_optimizer_step().
  template <class Function>
  void on_optimizer_step(Function function) {
    add_lambda(detail::Hook::optimizer_step, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_step_end().
  template <class Function>
  void on_step_end(Function function) {
    add_lambda(detail::Hook::step_end, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_gather().
  template <class Function>
  void on_gather(Function function) {
    add_lambda(detail::Hook::gather, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_log().
  template <class Function>
  void on_log(Function function) {
    add_lambda(detail::Hook::log, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_evaluate().
  template <class Function>
  void on_evaluate(Function function) {
    add_lambda(detail::Hook::evaluate, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_save().
  template <class Function>
  void on_save(Function function) {
    add_lambda(detail::Hook::save, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_epoch_end().
  template <class Function>
  void on_epoch_end(Function function) {
    add_lambda(detail::Hook::epoch_end, std::move(function));
  }
  /// Adds a function of the form `void(Context&)` to the hook Callback::on_train_end().
  template <class Function>
  void on_train_end(Function function) {
    add_lambda(detail::Hook::train_end, std::move(function));
  }

  /// Adds a function of the form `void(Context&, std::exception_ptr)`, which is called when the run fails.
  template <class Function>
  void on_exception(Function function) {
    static_assert(is_hook<Function, Context&, const std::exception_ptr&>,
                  "on_exception takes a function of the form void(torchtally::Context&, std::exception_ptr)");
    keep(detail::Hook::exception, [shared = std::make_shared<Function>(std::move(function))](
                                      Context& ctx, const std::exception_ptr& error) { (*shared)(ctx, error); });
  }

 protected:
  /// One callback that was added.
  struct Registered {
    std::shared_ptr<Callback> callback;  ///< The callback itself.
    detail::HookSet hooks;  ///< The hooks that the callback overrides, in a form that only the library reads.
  };

  /// The callbacks that were added, in order. Functions that were added to a hook are not among them.
  [[nodiscard]] std::vector<Registered> callbacks() const;
  /// The trackers that were added, in order.
  [[nodiscard]] const std::vector<std::shared_ptr<Tracker>>& trackers() const { return registered_.trackers; }
  /// While a set-up is sealed, nothing more can be added.
  void seal(bool sealed) { registered_.sealed = sealed; }

 private:
  friend class Run;
  friend struct detail::RunAccess;

  template <class Function, class... Parameters>
  static constexpr bool is_hook = requires { requires std::is_void_v<std::invoke_result_t<Function&, Parameters...>>; };

  template <class T>
  static std::shared_ptr<std::remove_cvref_t<T>> copy_whole(const char* call, T&& object) {
    refuse_slicing(call, typeid(object), typeid(std::remove_cvref_t<T>));
    return std::make_shared<std::remove_cvref_t<T>>(std::forward<T>(object));
  }

  template <class Function>
  void add_lambda(detail::Hook hook, Function function) {
    static_assert(is_hook<Function, Context&>, "a hook takes a function of the form void(torchtally::Context&)");
    // Shared, as std::function cannot hold a function that only moves.
    keep(hook, [shared = std::make_shared<Function>(std::move(function))](
                   Context& ctx, const std::exception_ptr& /*error*/) { (*shared)(ctx); });
  }

  static void refuse_slicing(const char* call, const std::type_info& whole, const std::type_info& given);
  void require_open(const char* call) const;
  void keep(std::shared_ptr<Callback> callback, detail::HookSet hooks);
  void keep(detail::Hook hook, detail::HookFunction function);
  void keep(std::shared_ptr<Tracker> tracker);

  detail::Registrations registered_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/run_setup.ipp"
#endif
