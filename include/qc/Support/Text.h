// Small helpers for building messages.
#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace qc {

/// Streams every part into one string.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return std::move(out).str();
}

/// Streams the items of a range with a separator between them.
template <typename Range>
std::string join(const Range &items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto &item : items) {
    text += concat(before, item);
    before = separator;
  }
  return text;
}

/// Puts a user's name in single quotes, with control characters escaped so that it stays on a line.
std::string quote(std::string_view name);

} // namespace qc
