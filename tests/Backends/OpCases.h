// For each op of the table, trials against a formula of its own.
#pragma once

#include "Trial.h"

namespace qc::test {

struct OpCase {
  std::string op;
  std::function<void(Trial &, Random &)> build;
};
using OpCases = std::vector<OpCase>;

OpCases controlCases();
OpCases elementwiseCases();
OpCases layerCases();
OpCases movementCases();

} // namespace qc::test
