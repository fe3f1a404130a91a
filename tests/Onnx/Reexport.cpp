// Loads an ONNX model and saves it again.
#include "qc/Onnx/Onnx.h"

#include <iostream>

int main(int argc, char **argv) { // NOLINT(bugprone-exception-escape): results are tested first.
  if (argc != 3) {
    std::cerr << "usage: onnx-reexport IN.onnx OUT.onnx\n";
    return 2;
  }
  qc::Result<qc::Graph> graph = qc::loadOnnx(argv[1]);
  qc::Status status = graph ? qc::saveOnnx(*graph, argv[2]) : graph.error();
  if (!status)
    std::cerr << status.error().message << "\n";
  return status ? 0 : 1;
}
