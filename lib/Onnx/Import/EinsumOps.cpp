// Einsum, as transposes, sums and matrix products of its operands from left to right.
#include "Import/Spelling.h"
#include "qc/Support/Limits.h"

namespace qc::onnx {
namespace {

/// One letter for each axis. The axes of an ellipsis get the characters from 1 up, counted from its
/// end so that they broadcast.
using Labels = std::string;

bool holds(const Labels &labels, char label) { return labels.find(label) != Labels::npos; }
bool isLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

Labels filtered(Labels labels, const std::function<bool(char)> &keeps) {
  std::erase_if(labels, std::not_fn(keeps));
  return labels;
}

/// `hidden` tells from the number of letters how many axes an ellipsis stands for.
Result<Labels> parseTerm(const std::string &term, const std::function<int64_t(int64_t)> &hidden) {
  Labels labels = term;
  size_t dots = labels.find("...");
  if (dots != Labels::npos)
    labels.erase(dots, 3);
  if (!std::ranges::all_of(labels, isLetter) || labels.size() > limits::maxRank)
    return invalidInput("its equation has the term ", quote(term));
  int64_t count = dots == Labels::npos ? 0 : hidden(std::ssize(labels));
  for (int64_t label = 1; label <= count; ++label)
    labels.insert(dots, 1, static_cast<char>(label));
  return labels;
}

struct Equation {
  std::vector<Labels> operands;
  Labels result;
};

Result<Equation> parseEquation(std::string text, const std::vector<int> &ranks) {
  std::erase(text, ' ');
  size_t arrow = text.find("->");
  std::istringstream terms(text.substr(0, arrow) + ",");
  Equation equation;
  Labels all;
  for (std::string term; std::getline(terms, term, ',');) {
    int rank = equation.operands.size() < ranks.size() ? ranks[equation.operands.size()] : -1;
    equation.operands.push_back(
        QC_TRY(parseTerm(term, [&](int64_t letters) { return rank - letters; })));
    if (std::ssize(equation.operands.back()) != rank)
      return invalidInput("the term ", quote(term), " does not fit its input");
    all += equation.operands.back();
  }
  if (equation.operands.size() != ranks.size())
    return invalidInput("its equation has too few terms");

  // With no arrow, the result has the ellipsis and then the letters that occur once, in order.
  std::ranges::sort(all);
  Labels unnamed = filtered(all, std::not_fn(isLetter));
  std::string result = "..." + filtered(all, [&](char label) {
                         return isLetter(label) && std::ranges::count(all, label) == 1;
                       });
  equation.result =
      QC_TRY(parseTerm(arrow == Labels::npos ? result : text.substr(arrow + 2),
                       [&](int64_t) { return unnamed.empty() ? 0 : unnamed.back(); }));
  for (char label : equation.result)
    if (!holds(all, label) || std::ranges::count(equation.result, label) > 1)
      return invalidInput("the result of ", quote(text), " has a new or a repeated letter");
  return equation;
}

/// Of two batches of matrices. The op table's MatMul takes neither integers nor float64.
ValueId matrixProduct(Spelling &s, ValueId a, ValueId b) {
  ElemKind kind = s.type(a).kind();
  Shape left = s.shape(a);
  Shape right = s.shape(b);
  if (kind == ElemKind::Float32 || kind == ElemKind::Float16 || left.size() < 2 ||
      right.size() < 2 || !mayEqual(left.back(), right.end()[-2]))
    return s("MatMul", {a, b});
  left.emplace_back(1);
  right.insert(right.end() - 2, 1);
  ValueId products = s("Mul", {s.reshape(a, left), s.reshape(b, right)});
  return s("ReduceSum", {products},
           {{"axes", Ints{s.type(products).rank() - 2}}, {"keepdims", int64_t{0}}});
}

struct Term {
  ValueId value;
  Labels labels;
};

class Einsum {
public:
  explicit Einsum(Spelling &s) : s_(s) {}

  ValueId spell(const Equation &equation, const ValueIds &operands) {
    Term total = diagonals({operands[0], equation.operands[0]});
    for (size_t i = 1; i < operands.size(); ++i) {
      Labels needed = equation.result;
      for (size_t later = i + 1; later < operands.size(); ++later)
        needed += equation.operands[later];
      Term next = diagonals({operands[i], equation.operands[i]});
      total = keepOnly(total, needed + next.labels);
      total = multiply(total, keepOnly(next, needed + total.labels), needed);
    }
    return arranged(keepOnly(total, equation.result), equation.result);
  }

private:
  Shape sizesOf(const Term &term, const Labels &labels) const {
    Shape shape = s_.shape(term.value);
    shape.resize(term.labels.size());
    Shape sizes;
    for (char label : labels)
      sizes.push_back(shape[term.labels.find(label)]);
    return sizes;
  }

  ValueId transposed(ValueId x, const Ints &order) {
    return std::ranges::is_sorted(order) ? x : s_.transpose(x, order);
  }

  ValueId reshaped(ValueId x, Shape front, const Shape &back) {
    front.insert(front.end(), back.begin(), back.end());
    return s_.shape(x) == front ? x : s_.reshape(x, front);
  }

  ValueId arranged(const Term &term, const Labels &labels) {
    Ints order;
    for (char label : labels)
      order.push_back(static_cast<int64_t>(term.labels.find(label)));
    return transposed(term.value, order);
  }

  /// Joins each two axes with the same label into one, at the end.
  Term diagonals(Term term) {
    for (int64_t first = 0; first < std::ssize(term.labels); ++first) {
      char label = term.labels[first];
      size_t second = term.labels.find(label, first + 1);
      if (second == Labels::npos)
        continue;
      Ints order = axisRange(0, std::ssize(term.labels));
      std::rotate(order.begin() + second, order.begin() + second + 1, order.end());
      std::rotate(order.begin() + first, order.begin() + first + 1, order.end());
      Dim size = sizesOf(term, {label}).front();
      term.value = transposed(term.value, order);
      term.labels.erase(second, 1).erase(first, 1).push_back(label);
      Shape others = s_.shape(term.value);
      others.resize(term.labels.size() - 1);
      ValueId steps = s_("Mul", {s_.positions(size), s_.size(size + 1)});
      term.value = s_("Gather", {reshaped(term.value, others, {size * size}), steps},
                      {{"axis", std::ssize(others)}});
      --first;
    }
    return term;
  }

  /// Sums over the other axes.
  Term keepOnly(const Term &term, const Labels &kept) {
    Ints axes = axisRange(0, std::ssize(term.labels));
    std::erase_if(axes, [&](int64_t axis) { return holds(kept, term.labels[axis]); });
    if (axes.empty())
      return term;
    return {s_("ReduceSum", {term.value}, {{"axes", axes}, {"keepdims", int64_t{0}}}),
            filtered(term.labels, [&](char label) { return holds(kept, label); })};
  }

  /// The term as matrices, with an axis for each of `batch` and one each for `rows` and `columns`.
  ValueId matrices(const Term &term, const Labels &batch, const Labels &rows,
                   const Labels &columns) {
    return reshaped(arranged(term, batch + rows + columns), sizesOf(term, batch),
                    {elementCount(sizesOf(term, rows)), elementCount(sizesOf(term, columns))});
  }

  Term multiply(Term a, Term b, const Labels &needed) {
    // Along an axis that broadcasts, the other operand can be summed by itself.
    for (char label : Labels(a.labels))
      if (holds(b.labels, label) && !holds(needed, label) &&
          (sizesOf(a, {label})[0] == 1 || sizesOf(b, {label})[0] == 1))
        for (Term *term : {&a, &b})
          *term = keepOnly(*term, filtered(term->labels, [&](char c) { return c != label; }));
    Labels shared = filtered(a.labels, [&](char label) { return holds(b.labels, label); });
    Labels batch = filtered(shared, [&](char label) { return holds(needed, label); });
    Labels summed = filtered(shared, [&](char label) { return !holds(needed, label); });
    Labels rows = filtered(a.labels, [&](char label) { return !holds(shared, label); });
    Labels columns = filtered(b.labels, [&](char label) { return !holds(shared, label); });
    if (!std::ranges::equal(sizesOf(a, summed), sizesOf(b, summed), mayEqual))
      return {s_.keep(invalidInput("the axes that it sums over differ in size")), a.labels};

    ValueId left = matrices(a, batch, rows, summed);
    ValueId right = matrices(b, batch, summed, columns);
    ValueId product = summed.empty() ? s_("Mul", {left, right}) : matrixProduct(s_, left, right);
    Shape shape = s_.shape(product);
    shape.resize(batch.size());
    std::ranges::copy(sizesOf(a, rows), std::back_inserter(shape));
    return {reshaped(product, shape, sizesOf(b, columns)), batch + rows + columns};
  }

  Spelling &s_;
};

Result<NodeSpec> einsum(NodeImport &node) {
  ValueIds operands = QC_TRY(node.inputs());
  std::vector<int> ranks;
  for (ValueId operand : operands)
    ranks.push_back(node.graph().type(operand).rank());
  Equation equation = QC_TRY(parseEquation(QC_TRY(node.require<std::string>("equation")), ranks));
  Spelling s(node);
  return s.finish({Einsum(s).spell(equation, operands)});
}

Result<NodeSpec> matMul(NodeImport &node) {
  if (node.type(0).kind() == ElemKind::Float32)
    return importSameOp(node);
  Spelling s(node);
  return s.finish({matrixProduct(s, node.input(0), node.input(1))});
}

} // namespace

ImportRules einsumRules() { return {{"Einsum", 1, einsum}, {"MatMul", 2, matMul}}; }

} // namespace qc::onnx
