// Prints expressions and stores as the body of a GLSL function. Elements that lie side by side are
// loaded and stored as one unit.
#pragma once

#include "Scalars.h"

namespace qc::vulkan {

/// In any function, this axis counts the workgroups.
inline constexpr int workgroupAxis = 3;

class Function {
public:
  /// `axes` are the names of the ints that stand for the expressions' axes.
  Function(Shader &shader, std::string signature, std::vector<std::string> axes);

  /// Each node is printed once.
  std::vector<Value> print(const Exprs &roots);
  std::string print(const Expr &root, GlslType type);
  /// An int with the low 32 bits of an int64, which is all that an address needs.
  std::string printIndex(const Expr &index);
  /// Everything is read before anything is written.
  void print(const std::vector<Store> &stores);

  /// Returns the variable's name.
  std::string declare(std::string_view type, std::string_view value);
  void line(std::string_view statement) { body_ += concat("  ", statement, "\n"); }
  /// Adds the function to the shader.
  void finish() { shader_ << concat(signature_, " {\n", body_, "}\n"); }

private:
  /// An element, as a part of an aligned unit of `count` elements.
  struct Access {
    BufferId buffer;
    int64_t count;
    Expr unit;
    int64_t part;

    bool sharesUnitWith(const Access &other) const {
      return buffer == other.buffer && count == other.count && unit == other.unit;
    }
  };

  Access accessOf(BufferId buffer, const Exprs &index, int64_t mostElements) const;
  /// The widest units of which more than half is used, or with `isWhole` all.
  std::vector<Access> groupAccesses(const std::vector<Store> &elements, bool isWhole) const;
  const Value &valueOf(const Expr &node);
  std::string load(const Expr &node);
  void store(const Access &access, const std::vector<std::string> &parts);

  Shader &shader_;
  std::string signature_;
  std::vector<std::string> axes_;
  std::string body_;
  int variableCount_ = 0;
  std::unordered_map<Expr, Value> values_;
  std::unordered_map<Expr, std::string> indices_;
  std::unordered_map<Expr, Access> loads_;
  std::unordered_map<std::string, std::string> units_; // Their variables, by their lvalues.
};

} // namespace qc::vulkan
