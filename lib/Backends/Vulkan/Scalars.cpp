#include "Scalars.h"

#include <bit>
#include <cmath>
#include <iomanip>

namespace qc::vulkan {
namespace {

using enum ExprOp;

bool isWide(GlslType type) { return type == GlslType::Int64 || type == GlslType::UInt64; }

std::string extractBits(ElemKind kind, const std::string &bits, int64_t firstBit) {
  return concat("int(bitfieldExtract(", isSigned(kind) ? "int(" : "uint(", bits, "), ", firstBit,
                ", ", 8 * sizeOf(kind), "))");
}

std::string floatLiteral(Shader &shader, ElemKind kind, double value) {
  bool isFloat32 = kind == ElemKind::Float32;
  if (isFloat32 ? std::isnormal(static_cast<float>(value)) : std::isnormal(value))
    return concat("(", std::showpoint, std::setprecision(isFloat32 ? 9 : 17), value,
                  isFloat32 ? ")" : "lf)");
  if (isFloat32)
    return concat("uintBitsToFloat(", std::bit_cast<uint32_t>(static_cast<float>(value)), "u)");
  shader.include(Shader::Float64s);
  auto bits = std::bit_cast<uint64_t>(value);
  return concat("packDouble2x32(uvec2(", bits & UINT32_MAX, "u, ", bits >> 32, "u))");
}

class OperationPrinter {
public:
  OperationPrinter(Shader &shader, const Expr &node, std::span<const Value> operands)
      : shader_(shader), node_(node), operands_(operands) {}

  std::string print() {
    switch (node_.op()) {
    case Select:
      return select(operands_[0].text, convert(shader_, operands_[1], typeOf(node_)),
                    convert(shader_, operands_[2], typeOf(node_)));
    case Cast:
      return cast();
    case Bitcast:
      return bitcast();
    case RoundToInt:
      return concat("int(roundEven(", operands_[0].text, "))");
    default:
      return isFloat(node_.operand(0).kind()) ? onFloats() : onIntegers();
    }
  }

private:
  static std::string select(const std::string &condition, const std::string &a,
                            const std::string &b) {
    return concat("(", condition, " ? ", a, " : ", b, ")");
  }

  static std::string infix(ExprOp op, const std::string &a, const std::string &b) {
    static const std::map<ExprOp, std::string_view> signs = {
        {Add, "+"},  {Sub, "-"},        {Mul, "*"},   {Div, "/"},        {Rem, "%"},
        {And, "&"},  {Or, "|"},         {Xor, "^"},   {ShiftLeft, "<<"}, {ShiftRight, ">>"},
        {Less, "<"}, {LessEqual, "<="}, {Equal, "=="}};
    return concat("(", a, " ", signs.at(op), " ", b, ")");
  }

  std::string plainOrGuarded(ExprOp op, const std::string &a, const std::string &b) {
    static const std::map<ExprOp, std::string_view> names = {
        {Add, "add"},   {Sub, "subtract"},        {Mul, "multiply"},
        {Less, "less"}, {LessEqual, "lessEqual"}, {Equal, "equal"}};
    return shader_.needsGuard(node_) ? concat(names.at(op), "Keeping(", a, ", ", b, ")")
                                     : infix(op, a, b);
  }

  std::string onFloats() {
    const std::string &a = operands_.front().text;
    const std::string &b = operands_.back().text;
    ExprOp op = node_.op();
    if (op == Div || op == Sqrt) {
      int64_t width = 8 * sizeOf(node_.kind());
      shader_.include(width == 32 ? Shader::Rounding32 : Shader::Rounding64);
      return op == Div ? concat("divide", width, "(", a, ", ", b, ")")
                       : concat("root", width, "(", a, ")");
    }
    if (op == Min || op == Max)
      return select(op == Min ? plainOrGuarded(Less, b, a) : plainOrGuarded(Less, a, b), b, a);
    if (op == Equal && node_.operand(0) == node_.operand(1))
      return concat("!isnan(", a, ")");
    return plainOrGuarded(op, a, b);
  }

  /// Vulkan leaves a zero divisor, a quotient that overflows and % of negative numbers undefined.
  std::string division(GlslType type, const std::string &a, const std::string &b) {
    const Range &divisor = node_.operand(1).range();
    bool isNatural = node_.operand(0).range().lowest >= 0 && divisor.lowest > 0;
    if (isNatural && type == GlslType::Int)
      return concat(node_.op() == Div ? "quotient(" : "remainder(", a, ", ", b, ")");
    if (isNatural)
      return infix(node_.op(), a, b);
    std::string name = nameOf(shader_, type);
    std::string zero = name + "(0)";
    std::string isZero = infix(Equal, b, zero);
    std::string negates = isSigned(node_.kind()) ? infix(Equal, b, name + "(-1)") : "false";
    std::string safe = select(concat("(", isZero, " || ", negates, ")"), name + "(1)", b);
    std::string quotient = infix(Div, a, safe);
    if (node_.op() == Rem)
      return infix(Sub, a, infix(Mul, quotient, safe));
    return select(isZero, zero, select(negates, infix(Sub, zero, a), quotient));
  }

  std::string onIntegers() {
    ExprOp op = node_.op();
    GlslType type = std::max(operands_[0].type, operands_[1].type);
    if (type == GlslType::Bool && (op == And || op == Or || op == Xor))
      return concat("(", operands_[0].text,
                    op == And  ? " && "
                    : op == Or ? " || "
                               : " != ",
                    operands_[1].text, ")");
    type = std::max({type, typeOf(node_), GlslType::Int});
    std::string a = convert(shader_, operands_[0], type);
    std::string b = convert(shader_, operands_[1], type);
    if (op == Less || op == LessEqual || op == Equal)
      return infix(op, a, b);
    if (op == Min || op == Max)
      return convert(shader_, {concat(op == Min ? "min(" : "max(", a, ", ", b, ")"), type},
                     typeOf(node_));
    return wrapped({op == Div || op == Rem ? division(type, a, b) : infix(op, a, b), type});
  }

  /// An integer as the node's kind. A range that is not the whole kind's has not wrapped.
  std::string wrapped(const Value &value) {
    std::string text = convert(shader_, value, typeOf(node_));
    ElemKind kind = node_.kind();
    bool mayWrap = node_.op() == Cast ? !node_.operand(0).range().fits(kind)
                                      : node_.range() == Range::full(kind);
    return isInteger(kind) && sizeOf(kind) < 4 && mayWrap ? extractBits(kind, text, 0) : text;
  }

  std::string cast() {
    const Value &x = operands_[0];
    ElemKind from = node_.operand(0).kind();
    ElemKind to = node_.kind();
    if (!isFloat(from))
      return wrapped(x);
    if (to == ElemKind::Bool)
      return from == ElemKind::Float32 ? concat("((floatBitsToUint(", x.text, ") << 1) != 0)")
                                       : concat("!(", x.text, " == 0)");
    if (isFloat(to) && shader_.needsGuard(node_))
      return concat(to == ElemKind::Float64 ? "widen" : "narrow", "Keeping(", x.text, ")");
    std::string plain = convert(shader_, x, typeOf(node_));
    Range all = Range::full(to);
    const Range &range = node_.operand(0).range();
    if (isFloat(to) || range.fits(to))
      return plain;
    int64_t highest = to == ElemKind::UInt64 ? -1 : highestOf(to);
    auto end = [&](int64_t value) {
      Expr constant = Expr::constant(to, {.integer = value});
      return convert(shader_, {literal(shader_, constant), typeOf(constant)}, typeOf(node_));
    };
    return select(concat("isnan(", x.text, ")"), end(0),
                  select(infix(LessEqual, x.text, floatLiteral(shader_, from, all.lowest)),
                         end(lowestOf(to)),
                         select(infix(LessEqual, floatLiteral(shader_, from, all.highest), x.text),
                                end(highest), plain)));
  }

  std::string bitcast() {
    ElemKind from = node_.operand(0).kind();
    return convert(shader_,
                   {fromBits(shader_, node_.kind(), toBits(shader_, from, operands_[0]), 0),
                    typeOf(node_.kind())},
                   typeOf(node_));
  }

  Shader &shader_;
  const Expr &node_;
  std::span<const Value> operands_;
};

} // namespace

GlslType typeOf(ElemKind kind) {
  switch (kind) {
    // clang-format off
  case ElemKind::Bool: return GlslType::Bool;
  case ElemKind::UInt32: return GlslType::UInt;
  case ElemKind::Int64: return GlslType::Int64;
  case ElemKind::UInt64: return GlslType::UInt64;
  case ElemKind::Float32: return GlslType::Float;
  case ElemKind::Float64: return GlslType::Double;
  default: return GlslType::Int;
    // clang-format on
  }
}

GlslType typeOf(const Expr &node) {
  bool isNarrow = node.kind() == ElemKind::Int64 && node.range().fits(ElemKind::Int32);
  return isNarrow ? GlslType::Int : typeOf(node.kind());
}

std::string nameOf(Shader &shader, GlslType type) {
  constexpr std::array names = {"bool", "int", "uint", "int64_t", "uint64_t", "float", "double"};
  if (isWide(type) || type == GlslType::Double)
    shader.include(isWide(type) ? Shader::Int64s : Shader::Float64s);
  return names[static_cast<size_t>(type)];
}

std::string convert(Shader &shader, const Value &value, GlslType type) {
  return value.type == type ? value.text : concat(nameOf(shader, type), "(", value.text, ")");
}

std::string literal(Shader &shader, const Expr &constant) {
  GlslType type = typeOf(constant);
  std::string name = nameOf(shader, type);
  if (isFloat(constant.kind()))
    return floatLiteral(shader, constant.kind(), constant.value().real);
  int64_t value = constant.value().integer;
  if (type == GlslType::Int && value > INT32_MIN)
    return value < 0 ? concat("(", value, ")") : concat(value);
  if (isWide(type))
    return concat(name, "(", static_cast<uint64_t>(value), "ul)");
  return concat(name, "(", static_cast<uint32_t>(value), "u)");
}

std::string operation(Shader &shader, const Expr &node, std::span<const Value> operands) {
  return OperationPrinter(shader, node, operands).print();
}

std::string fromBits(Shader &shader, ElemKind kind, const std::string &bits, int64_t firstBit) {
  std::string name = nameOf(shader, typeOf(kind));
  if (kind == ElemKind::Float32)
    return concat("uintBitsToFloat(", bits, ")");
  if (kind == ElemKind::Float64)
    return concat("packDouble2x32(", bits, ")");
  if (sizeOf(kind) == sizeof(int64_t))
    return concat(name, "(packUint2x32(", bits, "))");
  return concat(name, "(", sizeOf(kind) < 4 ? extractBits(kind, bits, firstBit) : bits, ")");
}

std::string toBits(Shader &shader, ElemKind kind, const Value &value) {
  if (kind == ElemKind::Float32)
    return concat("floatBitsToUint(", value.text, ")");
  if (kind == ElemKind::Float64)
    return concat("unpackDouble2x32(", value.text, ")");
  if (sizeOf(kind) < sizeof(int64_t))
    return convert(shader, value, GlslType::UInt);
  if (value.type == GlslType::Int)
    return concat("uvec2(", value.text, ", ", value.text, " >> 31)");
  return concat("unpackUint2x32(uint64_t(", value.text, "))");
}

} // namespace qc::vulkan
