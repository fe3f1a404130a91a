// The end of every quantization: rounding, adding the offset and saturating into bytes or words.
// The instructions that narrow also saturate, which makes most of its comparisons needless.
#pragma once

#include "StepEmitter.h"

namespace qc::cpu {

struct Narrowing {
  /// If `narrow` is a cast of an int32 that is held within the limits of its kind.
  static std::optional<Narrowing> of(const Target &target, const Expr &narrow, int lanes);

  /// `value` is that of `source`.
  Value *emit(StepEmitter &step, Value *value) const;

  ElemKind kind;
  /// An int32; or a float32 that is still to be rounded, and then gets `offset`.
  Expr source;
  int64_t offset = 0;
};

} // namespace qc::cpu
