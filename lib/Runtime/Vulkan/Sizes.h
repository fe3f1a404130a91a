// The named sizes of a run, and the value of each formula over them.
#pragma once

#include "Api.h"

#include <string.h>

namespace qc::vulkan {

class Sizes {
public:
  bool open(const Image &image, Failure &failure) {
    formulas_ = image[image.formulas];
    count_ = image.sizeCount;
    isStale_ = true;
    slots_ = allocate<int64_t>(count_ + formulas_.count, failure);
    return slots_ != nullptr;
  }
  void close() const { free(slots_); }

  const int64_t *slots() const { return slots_; }
  bool equal(const int64_t *other) const { return memcmp(slots_, other, bytes()) == 0; }
  void copyTo(int64_t *other) const { memcpy(other, slots_, bytes()); }
  void assign(const int64_t *other) {
    isStale_ |= !equal(other);
    memcpy(slots_, other, bytes());
  }
  void set(int64_t slot, int64_t value) {
    isStale_ |= slots_[slot] != value;
    slots_[slot] = value;
  }

  int64_t operator[](FormulaId formula) {
    int64_t *values = slots_ + count_;
    for (int64_t i = 0; isStale_ && i < formulas_.count; ++i)
      values[i] = evaluate(formulas_[i], values);
    isStale_ = false;
    return values[formula];
  }

private:
  size_t bytes() const { return count_ * sizeof(int64_t); }

  /// As the expressions of the same names: sums wrap, and a zero divisor gives zero.
  int64_t evaluate(const Formula &formula, const int64_t *values) const {
    if (formula.op == Formula::Number || formula.op == Formula::Size)
      return formula.op == Formula::Number ? formula.operands[0] : slots_[formula.operands[0]];
    int64_t a = values[formula.operands[0]];
    int64_t b = values[formula.operands[1]];
    auto wrapping = static_cast<uint64_t>(a);
    switch (formula.op) {
      // clang-format off
    case Formula::Add: return wrapping + b;
    case Formula::Sub: return wrapping - b;
    case Formula::Mul: return wrapping * b;
    case Formula::Div: return b == 0 ? 0 : b == -1 ? 0 - wrapping : a / b;
    case Formula::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Formula::Min: return b < a ? b : a;
    case Formula::Max: return a < b ? b : a;
    case Formula::And: return a & b;
    case Formula::Or: return a | b;
    case Formula::Xor: return a ^ b;
    case Formula::ShiftRight: return a >> b;
    case Formula::Less: return a < b;
    case Formula::LessEqual: return a <= b;
    case Formula::Equal: return a == b;
    default: return a != 0 ? b : values[formula.operands[2]];
      // clang-format on
    }
  }

  Items<Formula> formulas_;
  int64_t count_;
  int64_t *slots_; ///< The formulas' values follow them.
  bool isStale_;
};

} // namespace qc::vulkan
