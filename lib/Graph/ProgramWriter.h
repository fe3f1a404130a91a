// Appends kernels and control flow to a program.
#pragma once

#include "qc/Kernel/Program.h"

#include <unordered_set>

namespace qc {

class ProgramWriter {
public:
  Program &program() { return program_; }

  /// Keeps the ranges of the buffers that it writes up to date. One with no points is dropped.
  void add(Kernel kernel);

  /// Ends the run with `message` unless `condition`, which has no axes, holds.
  void require(const Expr &condition, std::string message);

  /// A named size that the program sets.
  Dim newSize(DimRange range);
  /// `value` must lie within the symbol's range.
  void setSize(const Dim &symbol, const Expr &value);

  /// `otherwise` may be empty.
  void branch(const Expr &condition, const std::function<void()> &then,
              const std::function<void()> &otherwise = {});
  /// Runs `body` while `goesOn` holds, at most `trips` times. Returns the number of rounds so far,
  /// which is also what `body` gets. `goesOn` is evaluated anew before each round.
  Expr repeat(const Dim &trips, const Expr &goesOn, const std::function<void(const Expr &)> &body);

private:
  void addControl(Control control);

  Program program_;
  std::set<BufferId> written_;
  int labelCount_ = 0;
  size_t blockStart_ = 0;
  std::unordered_set<Expr> checkedInBlock_;
};

} // namespace qc
