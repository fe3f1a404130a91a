#include "Import/QLinearOps.h"

namespace qc::onnx {
namespace {

constexpr std::string_view microsoft = "com.microsoft";

/// Codes at `position`, followed by their scale and zero point.
struct Operand {
  size_t position;
  int64_t axis = 1;
};

struct Form {
  std::string op;
  std::vector<Operand> operands;
  size_t resultScale; ///< The zero point follows it.
  std::optional<size_t> bias;
};

int64_t integerOf(const Operation &operation, const std::string &name, int64_t fallback) {
  auto found = operation.attributes.find(name);
  const auto *value =
      found == operation.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return value ? *value : fallback;
}

std::optional<Form> microsoftForm(const Operation &operation) {
  if (operation.op == "QGemm") {
    // The bias would be scaled by alpha too.
    auto alpha = operation.attributes.find("alpha");
    if (alpha != operation.attributes.end() &&
        (!std::holds_alternative<float>(alpha->second) || std::get<float>(alpha->second) != 1))
      return std::nullopt;
    return Form{"Gemm", {{0}, {3, integerOf(operation, "transB", 0) == 0}}, 7, 6};
  }
  constexpr std::string_view prefix = "QLinear";
  std::string op = operation.op.starts_with(prefix) ? operation.op.substr(prefix.size()) : "";
  if (op == "Add" || op == "Mul")
    return Form{op, {{0}, {3}}, 6};
  if (op == "AveragePool" || op == "GlobalAveragePool" || op == "LeakyRelu" || op == "Sigmoid" ||
      op == "Softmax")
    return Form{op, {{0}}, 3};
  if (op != "Concat")
    return std::nullopt;
  Form form{op, {}, 0};
  for (size_t position = 2; position < operation.inputs.size(); position += 3)
    form.operands.push_back({position});
  return form;
}

std::optional<Form> formOf(const Operation &operation) {
  if (operation.outputs.size() != 1)
    return std::nullopt;
  if (operation.domain == microsoft)
    return microsoftForm(operation);
  if (operation.domain.empty() && operation.op == "QLinearConv")
    return Form{"Conv", {{0}, {3, 0}}, 6, 8};
  if (operation.domain.empty() && operation.op == "QLinearMatMul")
    return Form{"MatMul", {{0, -2}, {3, -1}}, 6};
  return std::nullopt;
}

/// Where these say anything but the float op's own meaning, they stay and are refused.
void dropNeutralAttributes(Operation &operation, int64_t opset) {
  if (integerOf(operation, "channels_last", 1) == 0)
    operation.attributes.erase("channels_last");
  if ((integerOf(operation, "opset", opset) < 13) == (opset < 13))
    operation.attributes.erase("opset");
}

} // namespace

void addWithoutQLinear(Operation operation, int64_t opset, Names &names,
                       std::vector<Operation> &into) {
  if (operation.domain == microsoft &&
      (operation.op == "QuantizeLinear" || operation.op == "DequantizeLinear"))
    operation.domain.clear();
  std::optional<Form> form = formOf(operation);
  if (!form) {
    into.push_back(std::move(operation));
    return;
  }
  auto input = [&](size_t at) { return at < operation.inputs.size() ? operation.inputs[at] : ""; };
  const std::string &output = operation.outputs.front();
  auto add = [&](Operation added, std::string_view role) {
    added.outputs = {names.fresh(concat(output, "_", role))};
    return into.emplace_back(std::move(added)).outputs.front();
  };
  auto dequantize = [&](Texts inputs, int64_t axis) {
    return add({"DequantizeLinear", std::move(inputs), {{"axis", axis}}}, "operand");
  };

  Operation real{form->op, {}, operation.attributes, {output}, operation.name};
  dropNeutralAttributes(real, opset);
  for (auto [at, axis] : form->operands)
    real.inputs.push_back(dequantize({input(at), input(at + 1), input(at + 2)}, axis));
  if (form->bias && !input(*form->bias).empty())
    real.inputs.push_back(
        dequantize({input(*form->bias), add({"Mul", {input(1), input(4)}}, "bias_scale")}, 0));
  // Only QGemm may give floats.
  if (form->op == "Gemm" && input(form->resultScale).empty()) {
    into.push_back(std::move(real));
    return;
  }
  std::string zeroPoint = input(form->resultScale + 1);
  if (zeroPoint.empty() && !form->operands.empty()) {
    std::string zero = add({"Constant", {}, {{"value_int", int64_t{0}}}}, "zero");
    zeroPoint = add({"CastLike", {zero, input(form->operands[0].position)}}, "zero_point");
  }
  std::string unrounded = add(std::move(real), "unrounded");
  into.push_back(
      {"QuantizeLinear", {unrounded, input(form->resultScale), zeroPoint}, {}, {output}});
}

} // namespace qc::onnx
