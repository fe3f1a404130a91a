#include "ImageWriter.h"

#include "qc/Support/Arithmetic.h"

namespace qc::vulkan {
namespace {

/// A cast of a bool to an int64 is none of these, and changes nothing.
const std::map<ExprOp, Formula::Op> formulaOps = {{ExprOp::Constant, Formula::Number},
                                                  {ExprOp::Size, Formula::Size},
                                                  {ExprOp::Add, Formula::Add},
                                                  {ExprOp::Sub, Formula::Sub},
                                                  {ExprOp::Mul, Formula::Mul},
                                                  {ExprOp::Div, Formula::Div},
                                                  {ExprOp::Rem, Formula::Rem},
                                                  {ExprOp::Min, Formula::Min},
                                                  {ExprOp::Max, Formula::Max},
                                                  {ExprOp::And, Formula::And},
                                                  {ExprOp::Or, Formula::Or},
                                                  {ExprOp::Xor, Formula::Xor},
                                                  {ExprOp::ShiftRight, Formula::ShiftRight},
                                                  {ExprOp::Less, Formula::Less},
                                                  {ExprOp::LessEqual, Formula::LessEqual},
                                                  {ExprOp::Equal, Formula::Equal},
                                                  {ExprOp::Select, Formula::Select}};

} // namespace

ImageWriter::ImageWriter(const Program &program)
    : program_(program), words_(ceilDiv(sizeof(Image), sizeof(int64_t))) {
  // What a step leaves unset refers to this one.
  formulaOf(Expr());
}

int64_t ImageWriter::addBytes(const void *bytes, size_t count) {
  size_t first = words_.size();
  words_.resize(first + ceilDiv(count, sizeof(int64_t)));
  if (count > 0)
    std::memcpy(&words_[first], bytes, count);
  return first * sizeof(int64_t);
}

List<char> ImageWriter::add(std::string_view text) {
  return {addBytes(std::string(text).c_str(), text.size() + 1), std::ssize(text)};
}

bool ImageWriter::isFormula(const Expr &value) {
  bool isOfSizes = true;
  forEachNode({&value, 1}, [&](const Expr &node) {
    isOfSizes &= node.kind() == ElemKind::Int64
                     ? formulaOps.contains(node.op()) || node.op() == ExprOp::Cast
                     : formulaOps.contains(node.op()) && node.kind() == ElemKind::Bool;
  });
  return isOfSizes;
}

FormulaId ImageWriter::formulaOf(const Expr &value) {
  if (value.op() == ExprOp::Cast)
    return formulaOf(value.operand(0));
  if (auto found = formulaIds_.find(value); found != formulaIds_.end())
    return found->second;
  Formula formula{formulaOps.at(value.op())};
  std::ranges::transform(value.operands(), formula.operands,
                         [&](const Expr &operand) { return formulaOf(operand); });
  if (value.operands().empty())
    formula.operands[0] = value.isConstant() ? value.value().integer
                                             : static_cast<int64_t>(program_.sizeSlot(value.dim()));
  formulas_.push_back(formula);
  return formulaIds_[value] = std::ssize(formulas_) - 1;
}

std::vector<int64_t> ImageWriter::finish(Image image) {
  image.formulas = add(formulas_);
  std::memcpy(words_.data(), &image, sizeof(image));
  return std::move(words_);
}

} // namespace qc::vulkan
