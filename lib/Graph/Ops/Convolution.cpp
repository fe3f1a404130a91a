// Convolutions over any number of spatial axes. Their kernels run over batch, the spatial axes,
// group and the channel within the group, and sum over the taps and then the input channel.
#include "Ops/ProductLowering.h"
#include "Ops/WindowGeometry.h"
#include "qc/Support/Arithmetic.h"

#include <numeric>

namespace qc {
namespace {

/// A transposed convolution needs a kernel for each combination of remainders by its strides.
constexpr int64_t maxStrideProduct = 4096;

Result<WindowGeometry> checkConvolution(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  const Type &input = node.operands[0];
  const Type &weights = node.operands[1];
  QC_TRY(checkMinimumRank(input, 3));
  if (weights.rank() != input.rank() || !weights.isStatic())
    return invalidInput("weights of shape ", toString(weights.shape()), " do not fit an input of ",
                        toString(input.shape()));
  int64_t groups = node.attributes.integer("group");
  if (groups < 1 || weights.extents()[0] % groups != 0)
    return invalidInput(weights.dim(0), " channels cannot form ", groups, " groups");
  return WindowGeometry::of(node.attributes, input.shape(), dropFront(weights.extents(), 2));
}

Result<Types> convolutionResult(const NodeSignature &node, const Dim &inputChannels,
                                const Dim &outputChannels, const Shape &spatial) {
  const Type &input = node.operands[0];
  if (!mayEqual(input.dim(1), inputChannels))
    return invalidInput("the input has ", input.dim(1), " channels, but the weights take ",
                        inputChannels);
  if (node.operands.size() > 2)
    QC_TRY(checkVector("the bias", node.operands[2], outputChannels));
  return Types{input.withShape(joined({input.dim(0), outputChannels}, spatial))};
}

WindowGeometry geometryOf(const NodeLowering &node) {
  return *WindowGeometry::of(node.attributes(), node.operand(0).type.shape(),
                             dropFront(extentsOf(node.shape(1)), 2));
}

/// The axes of a convolution's kernel, by name.
struct ConvolutionAxes {
  Shape extents;
  Shape reducedExtents;
  Expr batch, group, outputInGroup, inputInGroup, outputChannel, inputChannel;
  Exprs positions, taps;

  ConvolutionAxes(NodeLowering &node, const Dim &inputChannels, const Shape &spatial,
                  const Extents &tapCounts) {
    node.requireEqual(node.shape(0)[1], inputChannels);
    int64_t groups = node.attributes().integer("group");
    int64_t outputs = node.resultShape()[1].value() / groups;
    int64_t inputs = inputChannels.value() / groups;
    extents = joined(joined({node.shape(0)[0]}, spatial), {groups, outputs});
    reducedExtents = joined(shapeOf(tapCounts), {inputs});
    Exprs parallel = axesOver(extents);
    Exprs reduced = axesOver(reducedExtents, std::ssize(extents));
    batch = parallel[0];
    positions = dropBack(dropFront(parallel, 1), 2);
    group = parallel[parallel.size() - 2];
    outputInGroup = parallel.back();
    taps = dropBack(reduced, 1);
    inputInGroup = reduced.back();
    outputChannel = group * outputs + outputInGroup;
    inputChannel = group * inputs + inputInGroup;
  }

  ProductIndexing indexing(const Exprs &input, Exprs weights, const Exprs &output,
                           const Shape &overhang) const {
    return {extents,
            reducedExtents,
            joined({batch, inputChannel}, input),
            std::move(weights),
            joined({batch, outputChannel}, output),
            outputChannel,
            joined({0, 0}, capacityOf(overhang))};
  }
};

Result<Types> inferConv(const NodeSignature &node) {
  WindowGeometry geometry = QC_TRY(checkConvolution(node));
  const Type &weights = node.operands[1];
  return convolutionResult(node, weights.dim(1) * node.attributes.integer("group"), weights.dim(0),
                           QC_TRY(geometry.slide(node.operands[0].shape(), false)));
}

void lowerConv(NodeLowering &node) {
  WindowGeometry::requireFit(node);
  WindowGeometry geometry = geometryOf(node);
  ConvolutionAxes axes(node, node.shape(1)[1] * node.attributes().integer("group"),
                       dropFront(node.resultShape(), 2), geometry.kernel);
  ProductLowering(node).add(
      axes.indexing(geometry.inputIndex(axes.positions, axes.taps),
                    joined({axes.outputChannel, axes.inputInGroup}, axes.taps), axes.positions,
                    geometry.padsAfter));
}

Result<Types> inferConvTranspose(const NodeSignature &node) {
  WindowGeometry geometry = QC_TRY(checkConvolution(node));
  if (product(geometry.strides) > maxStrideProduct)
    return unsupported("its strides multiply to more than the limit of ", maxStrideProduct);
  Ints extra = node.attributes.integers("output_padding");
  if (extra.empty())
    extra.resize(geometry.kernel.size());
  QC_TRY(checkList("output_padding", extra, geometry.kernel.size(), 0));
  Shape spatial;
  for (size_t axis = 0; axis < extra.size(); ++axis)
    spatial.push_back((node.operands[0].dim(axis + 2) - 1) * geometry.strides[axis] + extra[axis] +
                      geometry.span(axis) - geometry.padsBefore[axis] - geometry.padsAfter[axis]);
  const Type &weights = node.operands[1];
  return convolutionResult(node, weights.dim(0), weights.dim(1) * node.attributes.integer("group"),
                           spatial);
}

/// Output o gets tap t from input (o + pad - t * dilation) / stride where that is whole. Outputs
/// with the same remainder by the stride share their taps, so they form an ordinary convolution.
struct Phase {
  Dim outputCount;
  int64_t tapCount, firstTap, tapStep, firstInput, inputStep;

  Phase(const WindowGeometry &geometry, size_t axis, int64_t remainder, const Dim &outputSize) {
    int64_t stride = geometry.strides[axis];
    int64_t dilation = geometry.dilations[axis];
    int64_t start = remainder + geometry.padsBefore[axis].value();
    tapStep = stride / std::gcd(stride, dilation);
    inputStep = -tapStep * dilation / stride;
    firstTap = 0;
    while (firstTap < tapStep && (start - firstTap * dilation) % stride != 0)
      ++firstTap;
    int64_t tapsLeft = firstTap < tapStep ? geometry.kernel[axis] - firstTap : 0;
    tapCount = ceilDiv(std::max<int64_t>(tapsLeft, 0), tapStep);
    firstInput = (start - firstTap * dilation) / stride;
    outputCount = floorDiv(outputSize + (stride - 1 - remainder), stride);
  }
};

void lowerConvTranspose(NodeLowering &node) {
  WindowGeometry geometry = geometryOf(node);
  ProductLowering lowering(node);
  Extents remainders(geometry.strides.size());
  do {
    std::vector<Phase> phases;
    Shape outputCounts;
    Extents tapCounts;
    for (size_t axis = 0; axis < remainders.size(); ++axis) {
      phases.emplace_back(geometry, axis, remainders[axis], node.resultShape()[axis + 2]);
      outputCounts.push_back(phases.back().outputCount);
      tapCounts.push_back(phases.back().tapCount);
    }
    ConvolutionAxes axes(node, node.shape(1)[0], outputCounts, tapCounts);
    Shape overhang;
    Exprs input;
    Exprs weights = {axes.inputChannel, axes.outputInGroup};
    Exprs output;
    for (size_t axis = 0; axis < phases.size(); ++axis) {
      const Phase &phase = phases[axis];
      input.push_back(axes.positions[axis] + axes.taps[axis] * phase.inputStep + phase.firstInput);
      overhang.push_back(phase.outputCount + phase.firstInput - node.shape(0)[axis + 2]);
      weights.push_back(axes.taps[axis] * phase.tapStep + phase.firstTap);
      output.push_back(axes.positions[axis] * geometry.strides[axis] + remainders[axis]);
    }
    lowering.add(axes.indexing(input, weights, output, overhang));
  } while (nextIndex(remainders, geometry.strides));
}

} // namespace

OpDefs convolutionOps() {
  OpDefs ops = {
      {"Conv", "convolution of x [N, C, ...] by weights [K, C / group, ...], plus a bias [K]", 2, 3,
       WindowGeometry::attributesWith({{"auto_pad", "NOTSET"}, {"group", 1}}),
       QuantRule::Multiplies, inferConv, lowerConv, [](const Type &) { return 0; },
       [](const Type &, const Type &weights) {
         return elementCount(dropFront(weights.shape(), 1));
       }},
      {"ConvTranspose", "transposed convolution by weights [C, K / group, ...], plus a bias [K]", 2,
       3, WindowGeometry::attributesWith({{"output_padding", Ints()}, {"group", 1}}),
       QuantRule::Multiplies, inferConvTranspose, lowerConvTranspose,
       [](const Type &) { return 1; },
       [](const Type &, const Type &weights) {
         return weights.dim(0) * elementCount(dropFront(weights.shape(), 2));
       }},
  };
  ops.push_back(integerForm(ops.front()));
  return ops;
}

} // namespace qc
