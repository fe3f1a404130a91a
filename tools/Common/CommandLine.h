// Declares options and parses them. It hides CLI11, which is slow to compile.
#pragma once

#include "Readers.h"

#include <deque>

namespace CLI { // NOLINT(readability-identifier-naming)
class App;
class Option;
} // namespace CLI

namespace qc::tools {

/// The methods that add a rule return the option, for more of them.
class Option {
public:
  explicit Option(CLI::Option *option) : option_(option) {}

  Option *required(bool isRequired = true);
  Option *needs(const Option *other);
  Option *excludes(const Option *other);
  /// One argument may hold several values.
  Option *delimiter(char letter);
  /// The arguments that follow are values too.
  Option *takesSeveral();

  bool isGiven() const;
  bool takesValue() const;
  std::string name() const;

private:
  CLI::Option *option_;
};

class CommandLine {
public:
  CommandLine(const std::string &tool, const std::string &purpose, const std::string &examples);
  CommandLine(const CommandLine &) = delete;
  CommandLine &operator=(const CommandLine &) = delete;
  ~CommandLine();

  /// The options that follow are listed under `title`.
  void section(const std::string &title);

  Option *flag(const std::string &name, const std::string &help, bool &target);
  Option *option(const std::string &name, const std::string &form, const std::string &help,
                 const Reader &reader);
  Option *repeatable(const std::string &name, const std::string &form, const std::string &help,
                     const Reader &reader);

  template <typename T>
  Option *choice(const std::string &name, const std::string &help, T &target,
                 const std::vector<std::pair<std::string, T>> &choices) {
    std::string form;
    for (const auto &entry : choices)
      form += (form.empty() ? "" : "|") + entry.first;
    return option(name, form, help, [&target, choices](const std::string &text) {
      auto chosen = std::ranges::find(choices, text, &std::pair<std::string, T>::first);
      if (chosen != choices.end())
        target = chosen->second;
      return chosen != choices.end();
    });
  }

  /// Ends the process with the status for wrong usage.
  [[noreturn]] void refuse(const std::string &reason) const;

protected:
  /// Ends the process after --help and --version, and for wrong usage.
  void read(std::span<char *const> arguments);
  const std::deque<Option> &options() const { return options_; }

private:
  CLI::Option *add(const std::string &name, const std::string &form, const std::string &help,
                   const Reader &reader);

  std::unique_ptr<CLI::App> app_;
  std::deque<Option> options_;
};

} // namespace qc::tools
