#include "Function.h"

#include "Locals.h"
#include "Units.h"

#include <numeric>

namespace qc::vulkan {

Function::Function(Shader &shader, std::string signature, std::vector<std::string> axes)
    : shader_(shader), signature_(std::move(signature)), axes_(std::move(axes)) {}

std::string Function::declare(std::string_view type, std::string_view value) {
  std::string name = concat("v", variableCount_++);
  // Even where a product and a sum may be fused, nothing may be reassociated.
  bool isFloat = type == "float" || type == "double";
  line(concat(isFloat ? "precise " : "", type, " ", name, " = ", value, ";"));
  return name;
}

Function::Access Function::accessOf(BufferId buffer, const Exprs &index,
                                    int64_t mostElements) const {
  const Buffer &stored = shader_.program().buffer(buffer);
  LinearIndex offset = stored.layout.offsetOf(index);
  int64_t count =
      sizeOf(stored.kind) <= wordBytes && !shader_.isInSharedMemory(buffer) ? mostElements : 1;
  for (const auto &[term, stride] : offset.terms)
    count = std::gcd(count, stride);
  for (auto &[term, stride] : offset.terms)
    stride /= count;
  int64_t part = offset.constant & (count - 1);
  offset.constant = (offset.constant - part) / count;
  return {buffer, count, offset.toExpr(), part};
}

std::vector<Function::Access> Function::groupAccesses(const std::vector<Store> &elements,
                                                      bool isWhole) const {
  std::vector<std::optional<Access>> chosen(elements.size());
  for (int64_t count : {4, 2, 1}) {
    std::vector<std::pair<size_t, Access>> open;
    std::unordered_map<Expr, std::map<BufferId, std::set<int64_t>>> parts;
    for (size_t i = 0; i < elements.size(); ++i)
      if (!chosen[i])
        if (Access access = accessOf(elements[i].buffer, elements[i].index, count);
            access.count == count) {
          parts[access.unit][access.buffer].insert(access.part);
          open.emplace_back(i, access);
        }
    for (const auto &[i, access] : open)
      if (std::ssize(parts[access.unit][access.buffer]) > (isWhole ? count - 1 : count / 2))
        chosen[i] = access;
  }
  std::vector<Access> accesses;
  accesses.reserve(chosen.size());
  for (const std::optional<Access> &access : chosen)
    accesses.push_back(*access);
  return accesses;
}

std::vector<Value> Function::print(const Exprs &roots) {
  std::vector<Store> loads;
  forEachNode(roots, [&](const Expr &node) {
    if (node.op() == ExprOp::Load && !isLocal(node) && !loads_.contains(node))
      loads.push_back({node.buffer(), node.operands(), node});
  });
  std::vector<Access> accesses = groupAccesses(loads, false);
  for (size_t i = 0; i < loads.size(); ++i)
    loads_.emplace(loads[i].value, accesses[i]);
  std::vector<Value> values;
  for (const Expr &root : roots)
    values.push_back(valueOf(root));
  return values;
}

std::string Function::print(const Expr &root, GlslType type) {
  return convert(shader_, print(Exprs{root})[0], type);
}

std::string Function::printIndex(const Expr &index) {
  ExprOp op = index.op();
  if (typeOf(index) == GlslType::Int || (op != ExprOp::Add && op != ExprOp::Mul))
    return convert(shader_, valueOf(index), GlslType::Int);
  if (!indices_.contains(index)) {
    std::string a = printIndex(index.operand(0));
    std::string b = printIndex(index.operand(1));
    indices_[index] = declare("int", concat(a, op == ExprOp::Add ? " + " : " * ", b));
  }
  return indices_[index];
}

const Value &Function::valueOf(const Expr &node) {
  if (auto found = values_.find(node); found != values_.end())
    return found->second;
  GlslType type = typeOf(node);
  std::string typeName = nameOf(shader_, type);
  std::string text;
  if (node.isConstant()) {
    text = literal(shader_, node);
  } else if (node.op() == ExprOp::Size) {
    text = shader_.nameOf(node, type != GlslType::Int);
  } else if (node.op() == ExprOp::Axis) {
    text =
        convert(shader_,
                {node.axisPosition() == workgroupAxis ? "groupIndex()" : axes_[node.axisPosition()],
                 GlslType::Int},
                type);
  } else if (node.op() == ExprOp::Load) {
    text = declare(typeName, load(node));
  } else {
    std::vector<Value> operands;
    for (const Expr &operand : node.operands())
      operands.push_back(valueOf(operand));
    text = declare(typeName, operation(shader_, node, operands));
  }
  return values_[node] = {text, type};
}

std::string Function::load(const Expr &node) {
  if (isLocal(node))
    return convert(
        shader_,
        {concat(isPartial(node) ? "sums[" : "factors[", node.operand(0).value().integer, "]"),
         typeOf(node.kind())},
        typeOf(node));
  auto planned = loads_.find(node);
  Access access =
      planned != loads_.end() ? planned->second : accessOf(node.buffer(), node.operands(), 1);
  int64_t size = sizeOf(node.kind());
  int64_t bytes = access.count * size;
  std::string unit = shader_.unit(access.buffer, bytes, printIndex(access.unit));
  if (!units_.contains(unit))
    units_[unit] =
        declare(typeOfUnit(bytes), bytes < wordBytes ? concat("uint(", unit, ")") : unit);
  int64_t start = access.part * size;
  std::string bits =
      size > wordBytes ? units_[unit] : wordOfUnit(units_[unit], bytes, start / wordBytes);
  if (typeOf(node) != typeOf(node.kind()))
    return concat("int(", bits, ".x)");
  return fromBits(shader_, node.kind(), bits, start % wordBytes * 8);
}

void Function::store(const Access &access, const std::vector<std::string> &parts) {
  int64_t size = sizeOf(shader_.program().buffer(access.buffer).kind);
  int64_t bytes = access.count * size;
  Words words;
  for (int64_t part = 0; part < access.count; ++part)
    appendUnit(words, parts[part], std::min(size, wordBytes), part * size);
  line(concat(shader_.unit(access.buffer, bytes, printIndex(access.unit)), " = ",
              storedTypeOfUnit(bytes), "(", join(words), ");"));
}

void Function::print(const std::vector<Store> &stores) {
  Exprs roots;
  for (const Store &store : stores) {
    shader_.willWrite(store.buffer);
    roots.push_back(store.value);
  }
  std::vector<Value> values = print(roots);
  std::vector<Access> accesses = groupAccesses(stores, true);
  for (const Access &access : accesses)
    printIndex(access.unit);
  // A unit is written with its last element, so the last of two stores to one element counts.
  for (size_t last = 0; last < stores.size(); ++last) {
    auto isSameUnit = [&](const Access &other) { return other.sharesUnitWith(accesses[last]); };
    if (std::any_of(accesses.begin() + last + 1, accesses.end(), isSameUnit))
      continue;
    std::vector<std::string> parts(accesses[last].count);
    for (size_t i = 0; i <= last; ++i)
      if (isSameUnit(accesses[i]))
        parts[accesses[i].part] = toBits(shader_, stores[i].value.kind(), values[i]);
    store(accesses[last], parts);
  }
}

} // namespace qc::vulkan
