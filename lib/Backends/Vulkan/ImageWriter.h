// Lays out the bytes of an Image.
#pragma once

#include "qc/Kernel/Program.h"
#include "qc/Runtime/VulkanImage.h"

#include <cstring>
#include <unordered_map>

namespace qc::vulkan {

class ImageWriter {
public:
  explicit ImageWriter(const Program &program);

  template <typename T>
  List<T> add(const std::vector<T> &items) {
    return {addBytes(items.data(), items.size() * sizeof(T)), std::ssize(items)};
  }
  /// With a zero at its end.
  List<char> add(std::string_view text);

  /// Whether the host can work it out from the named sizes.
  static bool isFormula(const Expr &value);
  FormulaId formulaOf(const Expr &value);

  /// Fills in the formulas.
  std::vector<int64_t> finish(Image image);

private:
  int64_t addBytes(const void *bytes, size_t count);

  const Program &program_;
  std::vector<int64_t> words_;
  std::vector<Formula> formulas_;
  std::unordered_map<Expr, FormulaId> formulaIds_;
};

} // namespace qc::vulkan
