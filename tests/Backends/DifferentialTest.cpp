// Random graphs against the interpreter. Set QC_TEST_BATCHES to search through more of them.
#include "RandomGraph.h"
#include "Trial.h"
#include "qc/Graph/Printer.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Support/Arithmetic.h"

#include <sys/mman.h>
#include <unistd.h>

namespace qc::test {
namespace {

constexpr int graphsPerBatch = 20;

int batchCount() {
  const char *wanted = std::getenv("QC_TEST_BATCHES");
  return wanted ? std::stoi(wanted) : 6;
}

/// Memory that touches an unmapped page at one end, so that reading past it is a crash.
std::shared_ptr<std::byte> fenced(size_t size, bool atEnd) {
  size_t page = getpagesize();
  size_t usable = roundUp(size, page);
  size_t whole = usable + 2 * page;
  auto *first =
      static_cast<std::byte *>(mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(first + page, usable, PROT_READ | PROT_WRITE);
  std::fill_n(first + page, usable, std::byte{0xa5});
  return {first + page + (atEnd ? usable - size : 0), [=](std::byte *) { munmap(first, whole); }};
}

/// `outputs` gives the types.
std::vector<Tensor> runFenced(Executable &executable, const std::vector<Tensor> &inputs,
                              std::vector<Tensor> outputs, bool atEnd) {
  std::vector<std::shared_ptr<std::byte>> memory;
  std::vector<void *> addresses;
  for (const std::vector<Tensor> &tensors : {inputs, outputs})
    for (const Tensor &tensor : tensors)
      addresses.push_back(memory.emplace_back(fenced(tensor.bytes().size(), atEnd)).get());
  for (size_t i = 0; i < inputs.size(); ++i)
    std::ranges::copy(inputs[i].bytes(), memory[i].get());
  DimBindings sizes;
  must(executable.run(std::span(addresses).first(inputs.size()),
                      std::span(addresses).last(outputs.size()), sizes, {}));
  for (size_t i = 0; i < outputs.size(); ++i)
    std::copy_n(memory[inputs.size() + i].get(), outputs[i].bytes().size(),
                outputs[i].mutableBytes().data());
  return outputs;
}

void compareWithInterpreter(int seed, bool isQuantized) {
  auto [graph, inputs] = makeRandomGraph(seed, isQuantized);
  // Compiling takes most of the time, so the setups take turns.
  const RunOptions &setup = everySetup()[1 + seed % (everySetup().size() - 1)];
  SCOPED_TRACE(concat("seed ", seed, " on ", describe(setup), "\n", toText(graph)));
  std::vector<Tensor> expected = run(graph, inputs);
  auto executable = must(must(findBackend(setup.backend))->compile(graph, setup.compile));
  // The second run finds the first one's values in the memory that it works in.
  for (int turn = 0; turn < 2; ++turn) {
    std::vector<Tensor> actual = runFenced(*executable, inputs, expected, turn == 0);
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_TRUE(isQuantized ? hasSameBytes(actual[i], expected[i])
                              : isClose(actual[i], expected[i], 1e-3))
          << "output " << graph.outputs()[i].name << " of run " << turn;
  }
}

/// Spells a node as Dequantize, the op in float32, and Quantize.
Status spellOut(Rewriter &rewriter, const Node &node) {
  if (node.op->rule == QuantRule::Multiplies || node.op->rule == QuantRule::Converts)
    return rewriter.copy(node);
  Graph &graph = rewriter.target();
  NodeSpec spec = rewriter.mappedSpec(node);
  for (ValueId &operand : spec.operands)
    if (graph.type(operand).isQuantized())
      operand = QC_TRY(graph.addNode({"Dequantize", {operand}}));
  std::optional<Quantization> grid = std::exchange(spec.quantization, {});
  if (!grid)
    return rewriter.copy(node, spec);
  return rewriter.copy(node, {"Quantize", {QC_TRY(graph.addNode(spec))}, {}, {}, {}, grid});
}

class RandomGraphs : public testing::TestWithParam<int> {};

TEST_P(RandomGraphs, GiveTheInterpretersBytesIfQuantized) {
  for (int i = 0; i < graphsPerBatch; ++i)
    compareWithInterpreter(GetParam() * graphsPerBatch + i, true);
}

TEST_P(RandomGraphs, AreCloseToTheInterpreterInFloat) {
  for (int i = 0; i < graphsPerBatch / 4; ++i)
    compareWithInterpreter(GetParam() * graphsPerBatch + i, false);
}

TEST_P(RandomGraphs, KeepTheirBytesWithConversionsSpelledOut) {
  for (int i = 0; i < graphsPerBatch; ++i) {
    auto [graph, inputs] = makeRandomGraph(GetParam() * graphsPerBatch + i, true);
    EXPECT_EQ(run(must(Rewriter::run(graph, spellOut)), inputs), run(graph, inputs))
        << toText(graph);
  }
}

INSTANTIATE_TEST_SUITE_P(Batch, RandomGraphs, testing::Range(0, batchCount()));

} // namespace
} // namespace qc::test
