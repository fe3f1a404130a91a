// Rewrites that keep a graph's meaning. None depends on a backend or on the host.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

class Rewriter;

/// Runs one node whose operands are all constants of `graph` on the interpreter.
Result<std::vector<Tensor>> evaluateNode(const Graph &graph, const NodeSpec &spec);

/// Works on the codes of a quantized constant, whose parameters follow their axis.
Result<Tensor> transposeConstant(const Tensor &tensor, const Ints &permutation);

/// Merges Quantize and Dequantize nodes into their neighbours, which turns the spelling of a QDQ
/// file into the integer graph that it stands for. Every rounding stays where it was.
Result<Graph> foldQuantization(const Graph &graph);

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
