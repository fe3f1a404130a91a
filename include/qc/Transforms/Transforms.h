// Rewrites that keep a graph's meaning. None depends on the host.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

class Backend;
class Rewriter;

/// Runs one node whose operands are all constants of `graph` on the interpreter.
Result<std::vector<Tensor>> evaluateNode(const Graph &graph, const NodeSpec &spec);

/// Works on the codes of a quantized constant, whose parameters follow their axis.
Result<Tensor> transposeConstant(const Tensor &tensor, const Ints &permutation);

/// Merges Quantize and Dequantize nodes into their neighbours, which turns the spelling of a QDQ
/// file into the integer graph that it stands for. Every rounding stays where it was.
Result<Graph> foldQuantization(const Graph &graph);

/// Merges each Rescale with a Quantize, Dequantize or Rescale next to it. That takes a rounding
/// out, so it is for the quantizer's own nodes and not for a user's file.
Result<Graph> foldRescales(const Graph &graph);

/// Leaves a quantized graph with only what the backend supports. Other nodes become tables, matrix
/// products, or float nodes between Dequantize and Quantize.
Result<Graph> fitToBackend(const Graph &graph, const Backend &backend);

/// Whether the node is a FullyConnected or a Conv that fitToBackend() can make MatMuls of.
bool canBeLowered(const Graph &graph, const Node &node);

/// Whether each element of the result follows from the same element of the one operand.
bool isFunctionOfOneValue(const Node &node);

/// Copies a body's nodes into the rewriter's target, and returns the counterparts of its outputs.
Result<ValueIds> inlineBody(Rewriter &rewriter, const Graph &body,
                            std::span<const ValueId> operands);

/// Brings a graph to the form that is profiled, quantized and compiled: folds constants and batch
/// normalization, joins spelled-out layers, and folds quantization, in bodies too. A value that
/// survives keeps its name unless a body shares it, a rewritten chain has the name of its last
/// value, and preparing twice changes nothing.
Result<Graph> prepare(const Graph &graph);

/// A prepared graph that computes in float32 what `graph` does in float16. Its inputs and outputs
/// keep their types.
Result<Graph> widenHalves(const Graph &graph);

/// Visits the graph, and then each body in it at any depth.
void forEachGraph(const Graph &graph, const std::function<void(const Graph &)> &visit);

/// Whether a float32 tensor is free of NaN and infinities.
bool isFinite(const Tensor &tensor);

/// A name like `wanted` for a new value, that no value of the source will need later.
std::string freshName(Rewriter &rewriter, std::string wanted);

} // namespace qc
