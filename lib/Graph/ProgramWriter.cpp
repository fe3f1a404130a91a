#include "ProgramWriter.h"

#include "qc/Support/Arithmetic.h"

namespace qc {

using enum Control::Action;

void ProgramWriter::add(Kernel kernel) {
  if (product(capacityOf(kernel.extents)) == 0)
    return;
  for (const Store &store : kernel.stores) {
    Buffer &target = program_.buffer(store.buffer);
    bool isFirstWriter = written_.insert(store.buffer).second;
    if (!target.isRewritten())
      target.range = isFirstWriter ? store.value.range() : target.range.merged(store.value.range());
    kernel.name = target.name;
  }
  program_.kernels.push_back(std::move(kernel));
}

void ProgramWriter::addControl(Control control) {
  program_.kernels.push_back({.form = std::move(control)});
  blockStart_ = program_.kernels.size();
  checkedInBlock_.clear();
}

void ProgramWriter::require(const Expr &condition, std::string message) {
  if (condition == Expr::number(ElemKind::Bool, 1))
    return;
  Kernel check{.name = std::move(message), .form = Control{Fail, !condition}};
  if (!check.reads().empty())
    program_.kernels.push_back(std::move(check));
  // Indices stay in bounds only if the sizes agree, and fusion moves work up to its block's start.
  else if (checkedInBlock_.insert(condition).second)
    program_.kernels.insert(program_.kernels.begin() + blockStart_++, std::move(check));
}

Dim ProgramWriter::newSize(DimRange range) {
  // The control character keeps it apart from every name that a model would use.
  return program_.sizes.emplace_back(Dim::symbol(concat("\x01", program_.sizes.size()), range));
}

void ProgramWriter::setSize(const Dim &symbol, const Expr &value) {
  if (program_.sizeSlot(symbol) == program_.sizes.size())
    program_.sizes.push_back(symbol);
  addControl({SetSize, value, 0, symbol});
}

void ProgramWriter::branch(const Expr &condition, const std::function<void()> &then,
                           const std::function<void()> &otherwise) {
  int second = labelCount_++;
  int end = labelCount_++;
  addControl({Jump, !condition, second});
  then();
  if (otherwise)
    addControl({Jump, Expr::number(ElemKind::Bool, 1), end});
  addControl({Label, {}, second});
  if (otherwise) {
    otherwise();
    addControl({Label, {}, end});
  }
}

Expr ProgramWriter::repeat(const Dim &trips, const Expr &goesOn,
                           const std::function<void(const Expr &)> &body) {
  Dim counter = newSize({0, std::max<int64_t>(trips.bounds().highest, 1)});
  int head = labelCount_++;
  setSize(counter, Expr());
  addControl({Label, {}, head});
  branch(less(counter, trips) & goesOn, [&] {
    body(Expr::size(counter));
    setSize(counter, Expr::size(counter + 1));
    addControl({Jump, Expr::number(ElemKind::Bool, 1), head});
  });
  return Expr::size(counter);
}

} // namespace qc
