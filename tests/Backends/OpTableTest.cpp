// Runs the cases of every op on every setup.
#include "OpCases.h"

namespace qc::test {

OpCases indexingCases();
OpCases transformerCases();

namespace {

const OpCases &allCases() {
  static const OpCases all = [] {
    OpCases cases;
    for (auto family : {controlCases, elementwiseCases, indexingCases, layerCases, movementCases,
                        transformerCases})
      std::ranges::copy(family(), std::back_inserter(cases));
    return cases;
  }();
  return all;
}

std::vector<std::string> opNames() {
  std::vector<std::string> names;
  for (const OpDef &op : allOps())
    names.push_back(op.name);
  return names;
}

class Op : public testing::TestWithParam<std::string> {};

TEST_P(Op, AgreesWithItsFormula) {
  ASSERT_NE(std::ranges::count(allCases(), GetParam(), &OpCase::op), 0)
      << "each op needs a case in tests/Backends/*Cases.cpp";
  Trial trial;
  Random random(1);
  for (const OpCase &each : allCases())
    if (each.op == GetParam())
      each.build(trial, random);
  trial.check();
}

INSTANTIATE_TEST_SUITE_P(Table, Op, testing::ValuesIn(opNames()),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace qc::test
