// What the code generators ask of a kernel's stores, and how they change them beforehand.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc::cpu {

/// Whether a processor would wait on each step of the formula, with few vectors to work on.
bool isLongChain(const std::vector<Store> &stores);

/// The offset of each load and store.
std::vector<LinearIndex> accessesOf(const Program &program, const Kernel &kernel);
/// Whether each of them either stands still along the axis or moves by one element.
bool isContiguous(const Program &program, const Kernel &kernel, int axis);

/// Takes out of the stores an int32 that joins the sum before anything else sees that, if there is
/// one and `accepts` it.
std::optional<Expr> takeBias(std::vector<Store> &stores,
                             const std::function<bool(const Expr &)> &accepts);
/// Stores that read an integer accumulator from a float64 that holds it.
std::vector<Store> withFloat64Sum(std::vector<Store> stores);

/// About how many instructions one vector of these takes.
double instructionCount(const Exprs &roots);

} // namespace qc::cpu
