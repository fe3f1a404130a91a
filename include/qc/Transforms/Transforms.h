// Rewrites that keep a graph's meaning. None depends on a backend or on the host.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// Runs one node whose operands are all constants of `graph` on the interpreter.
Result<std::vector<Tensor>> evaluateNode(const Graph &graph, const NodeSpec &spec);

/// Merges Quantize and Dequantize nodes into their neighbours, which turns the spelling of a QDQ
/// file into the integer graph that it stands for.
Result<Graph> foldQuantization(const Graph &graph);

/// Brings a graph to the form that is profiled, quantized and compiled: folds constants and batch
/// normalization, joins spelled-out activations, and folds quantization. A value that survives
/// keeps its name, and preparing twice changes nothing.
Result<Graph> prepare(const Graph &graph);

} // namespace qc
