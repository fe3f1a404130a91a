// Errors as values. The library reports failure through Result and never aborts its host.
#pragma once

#include "qc/Support/Text.h"

#include <new>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace qc {

enum class ErrorKind {
  InvalidInput, ///< The model, sample or request is wrong.
  Unsupported,  ///< The input is valid, but qc cannot serve it.
  System,       ///< A file, memory or a thread could not be had.
  Internal,     ///< A bug in qc.
  Cancelled,    ///< The caller's Progress asked to stop.
};

/// One line that names the cause, and the file, node or tensor at fault.
struct Error {
  ErrorKind kind;
  std::string message;

  /// The same error with "place: " in front.
  [[nodiscard]] Error within(std::string_view place) const {
    return {kind, concat(place, ": ", message)};
  }
};

template <typename... Parts>
Error invalidInput(const Parts &...parts) {
  return {ErrorKind::InvalidInput, concat(parts...)};
}
template <typename... Parts>
Error unsupported(const Parts &...parts) {
  return {ErrorKind::Unsupported, concat(parts...)};
}
template <typename... Parts>
Error systemError(const Parts &...parts) {
  return {ErrorKind::System, concat(parts...)};
}
template <typename... Parts>
Error internalError(const Parts &...parts) {
  return {ErrorKind::Internal, concat("internal error: ", parts...)};
}

/// A value, or the error that prevented it. Test it before reading it.
template <typename T>
class [[nodiscard]] Result {
public:
  Result(T value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T &operator*() { return std::get<0>(state_); }
  const T &operator*() const { return std::get<0>(state_); }
  T *operator->() { return &**this; }
  const T *operator->() const { return &**this; }
  T take() && { return std::move(**this); }
  const Error &error() const { return std::get<1>(state_); }

  /// Puts "place: " in front of the message, if there is one.
  Result within(std::string_view place) && {
    return *this ? std::move(*this) : Result(error().within(place));
  }

private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  void take() && {}
  const Error &error() const { return error_.value(); }
  Result within(std::string_view place) && {
    return *this ? Result() : Result(error().within(place));
  }

private:
  std::optional<Error> error_;
};

/// Success, written `return {};`, or an error.
using Status = Result<void>;

/// Runs `work` and turns exhausted memory into an error. Entry points that allocate in proportion
/// to their input wrap their body in it.
template <typename Work>
auto guardMemory(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc &) {
    return systemError("out of memory");
  }
}

} // namespace qc

/// Yields the value of a Result, or returns its error from the enclosing function.
#define QC_TRY(...)                                                                                \
  __extension__({                                                                                  \
    auto qcTried = (__VA_ARGS__);                                                                  \
    if (!qcTried)                                                                                  \
      return qcTried.error();                                                                      \
    std::move(qcTried).take();                                                                     \
  })
