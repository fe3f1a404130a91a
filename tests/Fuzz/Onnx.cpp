// Reads the input as an ONNX model, which also prepares it. What is accepted is lowered to kernels,
// and written and read again.
#include "Fuzz.h"

#include "qc/Graph/Lowering.h"
#include "qc/Onnx/Onnx.h"

#include <ctime>

namespace qc::fuzz {
namespace {

/// Lowering may make tables as large as a tensor.
bool isSmall(const Value &value) {
  return value.type.isStatic() && value.type.elementCount() <= 1 << 12;
}

void readModel(std::string_view bytes) {
  Result<Graph> graph = parseOnnx(bytes);
  if (!isAccepted(graph))
    return;
  must(graph->verify(), "verifying the model");
  if (std::ranges::all_of(graph->values(), isSmall))
    isAccepted(lower(*graph, {}));
  if (Result<std::string> written = serializeOnnx(*graph); isAccepted(written))
    must(parseOnnx(*written), "reading the written model");
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::clock_t start = std::clock();
  readModel(textOf(data, size));
  // -1 keeps a slow model out of the corpus, where its offspring would take all the time.
  return std::clock() - start > CLOCKS_PER_SEC / 5 ? -1 : 0;
}

} // namespace qc::fuzz
