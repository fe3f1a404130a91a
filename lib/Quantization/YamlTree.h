// A YAML document as a tree, made in one pass. LLVM's own tree needs a second pass to be safe from
// deep nesting, and lacks the aliases that scripts write when they use one object twice.
#pragma once

#include "qc/Support/Error.h"

#include <deque>
#include <span>
#include <vector>

namespace qc {

struct YamlNode {
  enum class Kind { Null, Scalar, Sequence, Mapping };

  Kind kind = Kind::Null;
  const char *place = nullptr;
  std::string_view text;
  /// A mapping's keys and values take turns.
  std::span<const YamlNode> items;
};

/// Its nodes point into it, so it stays where it is made.
class YamlTree {
public:
  explicit YamlTree(std::string_view text) : source_(text) {}
  YamlTree(const YamlTree &) = delete;
  YamlTree &operator=(const YamlTree &) = delete;

  /// Gives the root. An error gives the line.
  Result<YamlNode> parse();

  template <typename... Parts>
  Error faultAt(const char *place, const Parts &...parts) const {
    return invalidInput("line ", lineOf(place), ": ", parts...);
  }

private:
  class Builder;

  int64_t lineOf(const char *place) const;

  std::string source_; // LLVM's scanner may look at the byte after the end.
  std::deque<std::string> texts_;
  std::deque<std::vector<YamlNode>> lists_;
};

} // namespace qc
