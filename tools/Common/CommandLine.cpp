#include "CommandLine.h"

#include <CLI/CLI.hpp>

namespace qc::tools {
namespace {

constexpr int wrongUsage = 2;

} // namespace

Option *Option::required(bool isRequired) {
  option_->required(isRequired);
  return this;
}

Option *Option::needs(const Option *other) {
  option_->needs(other->option_);
  return this;
}

Option *Option::excludes(const Option *other) {
  option_->excludes(other->option_);
  return this;
}

Option *Option::delimiter(char letter) {
  option_->delimiter(letter);
  return this;
}

Option *Option::takesSeveral() {
  option_->allow_extra_args();
  return this;
}

bool Option::isGiven() const { return option_->count() > 0; }
bool Option::takesValue() const { return option_->get_expected_min() > 0; }
std::string Option::name() const { return option_->get_name(); }

CommandLine::CommandLine(const std::string &tool, const std::string &purpose,
                         const std::string &examples)
    : app_(std::make_unique<CLI::App>(purpose + "\n", tool)) {
  app_->footer("Examples:\n" + examples);
  app_->get_formatter()->column_width(32);
  app_->set_help_flag("-h,--help", "Print this help");
  app_->set_version_flag("--version", tool + " " QC_VERSION, "Print the version");
}

CommandLine::~CommandLine() = default;

void CommandLine::section(const std::string &title) { app_->option_defaults()->group(title); }

Option *CommandLine::flag(const std::string &name, const std::string &help, bool &target) {
  return &options_.emplace_back(app_->add_flag(name, target, help)->option_text(" "));
}

CLI::Option *CommandLine::add(const std::string &name, const std::string &form,
                              const std::string &help, const Reader &reader) {
  auto readAll = [=](const CLI::results_t &values) {
    for (const std::string &value : values)
      if (!reader(value))
        throw CLI::ValidationError(name, concat("expected ", form, ", got ", quote(value)));
    return true;
  };
  return app_->add_option(name, CLI::callback_t(readAll), help)->option_text(form);
}

Option *CommandLine::option(const std::string &name, const std::string &form,
                            const std::string &help, const Reader &reader) {
  return &options_.emplace_back(add(name, form, help, reader));
}

Option *CommandLine::repeatable(const std::string &name, const std::string &form,
                                const std::string &help, const Reader &reader) {
  return &options_.emplace_back(add(name, form, help, reader)->take_all());
}

void CommandLine::read(std::span<char *const> arguments) {
  try {
    app_->parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success &done) {
    std::exit(app_->exit(done));
  } catch (const CLI::ParseError &error) {
    refuse(error.what());
  }
}

void CommandLine::refuse(const std::string &reason) const {
  std::string line = reason;
  std::ranges::replace(line, '\n', ' ');
  std::cerr << app_->get_name() << ": error: " << line << " (see --help)\n";
  std::exit(wrongUsage);
}

} // namespace qc::tools
