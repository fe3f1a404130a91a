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
Result<std::vector<Tensor>> runFenced(Executable &executable, const std::vector<Tensor> &inputs,
                                      std::vector<Tensor> outputs, bool atEnd,
                                      DimBindings sizes = {}) {
  std::vector<std::shared_ptr<std::byte>> memory;
  std::vector<void *> addresses;
  for (const std::vector<Tensor> &tensors : {inputs, outputs})
    for (const Tensor &tensor : tensors)
      addresses.push_back(memory.emplace_back(fenced(tensor.bytes().size(), atEnd)).get());
  for (size_t i = 0; i < inputs.size(); ++i)
    std::ranges::copy(inputs[i].bytes(), memory[i].get());
  QC_TRY(executable.run(std::span(addresses).first(inputs.size()),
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
    std::vector<Tensor> actual = must(runFenced(*executable, inputs, expected, turn == 0));
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_TRUE(isQuantized ? hasSameBytes(actual[i], expected[i])
                              : isClose(actual[i], expected[i], 1e-3))
          << "output " << graph.outputs()[i].name << " of run " << turn;
  }
}

/// Frees one axis of the first input, and keeps the outputs that allow that.
Result<Graph> withFreeAxis(const Graph &graph, int axis, const Dim &size) {
  Graph free;
  std::map<ValueId, ValueId> mapped;
  for (ValueId id : graph.inputs()) {
    Shape shape = graph.type(id).shape();
    if (mapped.empty())
      shape[axis] = size;
    mapped[id] = QC_TRY(free.addInput(graph.value(id).name, graph.type(id).withShape(shape)));
  }
  for (const Node &node : graph.nodes()) {
    NodeSpec spec = graph.specOf(node);
    for (ValueId &operand : spec.operands)
      operand = graph.constant(operand)    ? free.addConstant("c", *graph.constant(operand))
                : mapped.contains(operand) ? mapped[operand]
                                           : ValueId{-1};
    if (Result<ValueId> added = free.addNode(spec))
      mapped[node.result()] = *added;
  }
  for (const Output &output : graph.outputs())
    if (mapped.contains(output.value))
      QC_TRY(free.addOutput(output.name, mapped[output.value]));
  QC_TRY(free.verify());
  return free;
}

/// Returns at how many sizes the code for the range gave a result.
int compareRangeWithFixedSizes(int seed) {
  auto [graph, inputs] = makeRandomGraph(seed, true);
  Random random(seed);
  Extents extents = inputs[0].extents();
  int axis = static_cast<int>(random.integer(0, std::ssize(extents) - 1));
  DimRange range{random.integer(0, 1), axis == 0 ? 5 : 40};
  Result<Graph> ranged = withFreeAxis(graph, axis, Dim::symbol("n", range));
  if (!ranged)
    return 0;
  const RunOptions &setup = everySetup()[seed % everySetup().size()];
  SCOPED_TRACE(concat("seed ", seed, " on ", describe(setup), "\n", toText(*ranged)));
  auto compiled = must(findBackend(setup.backend))->compile(*ranged, setup.compile);
  if (failsWith(compiled, "needs one size"))
    return 0;
  auto executable = must(std::move(compiled));
  int served = 0;
  for (int64_t size :
       {extents[axis], range.highest, range.lowest, random.integer(1, range.highest)}) {
    extents[axis] = size;
    inputs[0] = random.integers(inputs[0].type().withShape(shapeOf(extents)));
    Result<Graph> fixed = bindDims(*ranged, {{"n", size}});
    std::vector<Tensor> room;
    for (const Output &output : ranged->outputs()) {
      const Type &type = ranged->type(output.value);
      room.emplace_back(
          type.withShape(shapeOf(capacityOf(bindShape(type.shape(), {{"n", size}})))));
    }
    // A size that does not fit, or a free dimension that broadcasts, is an error and nothing worse.
    Result<std::vector<Tensor>> actual =
        runFenced(*executable, inputs, room, seed % 2 == 0, {{"n", size}});
    if (!actual || !fixed)
      continue;
    ++served;
    std::vector<Tensor> expected = run(*fixed, inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(hasSameBytes((*actual)[i], expected[i])) << "output " << i << " at size " << size;
  }
  return served;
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

TEST_P(RandomGraphs, GiveTheSameBytesWhenCompiledForARange) {
  int served = 0;
  for (int i = 0; i < graphsPerBatch; ++i)
    served += compareRangeWithFixedSizes(GetParam() * graphsPerBatch + i);
  EXPECT_GE(served, graphsPerBatch / 2);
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
