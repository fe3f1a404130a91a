// Keeps the table in docs/operators.md equal to the op table.
#include "Testing.h"

#include <cstdlib>
#include <fstream>

namespace qc::test {
namespace {

constexpr std::string_view heading = "| Op | Operands | Attributes | Quantized | Result |\n"
                                     "| --- | --- | --- | --- | --- |\n";

std::string operandCount(const OpDef &op) {
  if (op.maxOperands == OpDef::anyCount)
    return concat(op.minOperands, " or more");
  return op.minOperands == op.maxOperands ? concat(op.minOperands)
                                          : concat(op.minOperands, " to ", op.maxOperands);
}

/// Bare, a star or a bar would be taken for markup.
std::string escaped(const std::string &text) {
  std::string result;
  for (char c : text)
    result += concat(c == '*' || c == '|' ? "\\" : "", c);
  return result;
}

std::string table() {
  const std::map<QuantRule, std::string> rules = {{QuantRule::Never, "never"},
                                                  {QuantRule::Computes, "computes"},
                                                  {QuantRule::PassesThrough, "passes through"},
                                                  {QuantRule::Multiplies, "multiplies"},
                                                  {QuantRule::Converts, "converts"}};
  std::string text(heading);
  for (const OpDef &op : allOps()) {
    std::vector<std::string> attributes;
    attributes.reserve(op.attributes.size());
    for (const AttributeSpec &spec : op.attributes)
      attributes.push_back(spec.isRequired ? concat("**", spec.name, "**") : spec.name);
    text += concat("| ", op.name, op.expand ? " (composite)" : "", " | ", operandCount(op), " | ",
                   join(attributes), " | ", rules.at(op.rule), " | ", escaped(op.summary), " |\n");
  }
  return text;
}

TEST(OperatorsPage, EndsWithTheOpTable) {
  std::string page = concat(std::ifstream(QC_OPERATORS_PAGE).rdbuf());
  size_t start = page.find(heading);
  ASSERT_NE(start, std::string::npos);
  if (std::getenv("QC_UPDATE_DOCS"))
    std::ofstream(QC_OPERATORS_PAGE) << page.substr(0, start) << table();
  else
    EXPECT_EQ(page.substr(start), table()) << "run this test with QC_UPDATE_DOCS=1";
}

} // namespace
} // namespace qc::test
