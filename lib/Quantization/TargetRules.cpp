#include "TargetRules.h"

#include "qc/Backends/Backend.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

/// What the options ask for that the runtime has no integer kernels for.
std::optional<std::string> findMisfit(const QuantizeOptions &options) {
  if (options.activationBits != 8 || options.weightBits == 16)
    return "16-bit codes";
  if (options.biasBits != 32)
    return concat("a bias of ", options.biasBits, " bits");
  if (options.isDynamic)
    return "scales that are found at run time";
  if (options.exportFor != ExportTarget::TensorRt)
    return {};
  if (options.weightBits == 4)
    return "4-bit weights with 8-bit activations";
  if (options.schema == Schema::SymmetricUnsigned)
    return "the symmetric-unsigned schema";
  for (const auto &[name, type] : options.ioTypes)
    if (type == IoType::UInt8)
      return concat("uint8 codes in ", quote(name));
  return {};
}

} // namespace

TargetRules rulesOf(const QuantizeOptions &options) {
  TargetRules rules;
  if (options.requireAll && !options.isDynamic)
    rules.allowsFreeMuls = rules.allowsRowScaling = false;
  if (options.exportFor != ExportTarget::Qc)
    rules.allowsInt16 = rules.allowsFreeMuls = rules.allowsRowScaling = false;
  switch (options.exportFor) {
  case ExportTarget::Qc:
    break;
  case ExportTarget::OnnxRuntime:
    rules.hasUnsignedCodes = true;
    rules.roundsConvolutions = true;
    rules.integerOps = {"Add", "AveragePool", "Concat", "LeakyRelu",
                        "Mul", "ReduceMean",  "Sigmoid"};
    break;
  case ExportTarget::OpenVino:
    rules.hasUnsignedCodes = options.schema == Schema::Asymmetric;
    rules.hasFloatBias = true;
    break;
  case ExportTarget::TensorRt:
    rules.allowsFusedRows = false;
    rules.hasFloatBias = true;
    break;
  }
  return rules;
}

Result<bool> roundsOnlyFactors(const Graph &graph, const QuantizeOptions &options) {
  std::shared_ptr<const Backend> backend = QC_TRY(findTargetBackend(options.backend));
  bool hasTables = false;
  forEachGraph(graph, [&](const Graph &part) {
    for (const Node &node : part.nodes())
      hasTables |= backend->support(part, node, ElemKind::Int8) == Support::Lookup;
  });
  return !hasTables && !options.requireAll && !rulesOf(options).roundsConvolutions &&
         options.ioTypes.empty();
}

Result<QuantizeOptions> fitToTarget(QuantizeOptions options) {
  QC_TRY(findTargetBackend(options.backend));
  if (options.exportFor == ExportTarget::Qc)
    return options;
  if (std::optional<std::string> misfit = findMisfit(options))
    return unsupported("the runtime that the model is exported for has no kernels for ", *misfit);
  if (options.exportFor == ExportTarget::TensorRt && options.schema == Schema::Asymmetric)
    options.schema = Schema::Symmetric;
  return options;
}

} // namespace qc
