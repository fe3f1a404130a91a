// The named constants that configure a node.
#pragma once

#include "qc/Tensor/Dim.h"

#include <string_view>
#include <variant>

namespace qc {

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Attribute = std::variant<int64_t, float, std::string, Ints, Floats, Shape>;

/// A node holds every attribute that its op declares, each with the declared type, so the typed
/// getters cannot fail on a declared name.
class Attributes : public std::map<std::string, Attribute, std::less<>> {
public:
  using map::map;

  int64_t integer(const std::string &name) const { return std::get<int64_t>(at(name)); }
  float real(const std::string &name) const { return std::get<float>(at(name)); }
  const std::string &text(const std::string &name) const { return std::get<std::string>(at(name)); }
  const Ints &integers(const std::string &name) const { return std::get<Ints>(at(name)); }
  const Floats &reals(const std::string &name) const { return std::get<Floats>(at(name)); }
  const Shape &shape(const std::string &name) const { return std::get<Shape>(at(name)); }
};

} // namespace qc
