// The edges of a program: its named sizes, its inputs and outputs, and the state between its runs.
#include "GraphLowering.h"
#include "qc/Graph/Ports.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Kernel/Math.h"
#include "qc/Support/StandardFloats.h"

namespace qc {
namespace {

/// An output that feeds an input of the next run.
struct State {
  ValueId input;
  ValueId output;
  std::optional<Stored> kept; ///< None for a cache, which the graph itself adds to.
};

bool isHalf(const Graph &graph, ValueId value) {
  return graph.type(value).kind() == ElemKind::Float16;
}

/// Whether each code comes back from the float16 that stands for it: no step is lost among the
/// denormals, and no code overflows.
bool survivesHalves(const Type &type) {
  return type.isQuantized() && sizeOf(type.kind()) == 1 &&
         std::ranges::all_of(type.quantization().scales,
                             [](float scale) { return scale >= 0x1p-22F && scale <= 0x1p8F; });
}

/// The Concat that makes `state.output` by appending to `state.input`, if nothing else reads that.
/// Quantizing what was dequantized gives the same codes, so such a cache can stay quantized.
const Node *findAppend(const Graph &graph, const Uses &uses, State state) {
  const Node *last = graph.producer(state.output);
  const Node *reader = uses.soleReader(state.input);
  bool passesHalves =
      last && reader && last->is("Cast") && reader->is("Cast") && isHalf(graph, state.input);
  if (passesHalves) {
    state.input = reader->result();
    last = graph.producer(last->operands[0]);
    reader = uses.soleReader(state.input);
  }
  const Node *append = last && last->is("Dequantize") ? graph.producer(last->operands[0]) : last;
  if (!append || !append->is("Concat") ||
      (passesHalves && !survivesHalves(graph.type(append->result()))))
    return nullptr;
  if (reader && reader->is("Quantize") && reader->result() == append->operands[0]) {
    const Type &old = graph.type(reader->result());
    bool isSameGrid = graph.type(append->result()).withShape(old.shape()) == old;
    return isSameGrid && uses.soleReader(reader->result()) ? append : nullptr;
  }
  return reader == append && append->operands[0] == state.input ? append : nullptr;
}

class Edges {
public:
  Edges(const Graph &graph, const LoweringOptions &options)
      : graph_(graph), lowering_(options), places_(graph.values().size()) {
    program().allowsFusedMultiplyAdd = !options.isReproducible && !graph.hasQuantizedValues();
  }

  Result<Program> run(const std::vector<StatePair> &pairs) {
    QC_TRY(findStates(pairs));
    QC_TRY(declareSizes());
    openStates();
    for (ValueId input : graph_.inputs())
      if (std::ranges::count(states_, input, &State::input) == 0)
        addInput(input);
    lowering_.lowerNodes(graph_, places_);
    for (const Output &output : graph_.outputs())
      if (!isStateOutput(pairs, output.name))
        addOutput(output);
    closeStates();
    return lowering_.finish();
  }

private:
  Program &program() { return lowering_.program(); }
  Stored placeOf(ValueId id) { return lowering_.placeOf(graph_, places_, id); }

  Status findStates(const std::vector<StatePair> &pairs) {
    for (const StateLink &link : QC_TRY(linkStates(graph_, pairs))) {
      State state{graph_.inputs()[link.input], graph_.outputs()[link.output].value};
      for (int axis : link.growingAxes)
        growing_.emplace(graph_.type(state.input).dim(axis).parts().name,
                         graph_.type(state.output).dim(axis));
      states_.push_back(state);
    }
    return {};
  }

  Status declareSizes() {
    Shape grown;
    for (ValueId input : graph_.inputs())
      for (const Dim &dim : graph_.type(input).shape()) {
        Dim::Parts parts = dim.parts();
        if (parts.form != Dim::Form::Symbol)
          continue;
        if (parts.range.highest == DimRange::unbounded)
          return invalidInput("the free dimension ", quote(parts.name), " needs a size or a range");
        if (growing_.contains(parts.name) && parts.range.lowest != 0)
          return invalidInput("the range of ", quote(parts.name),
                              " must start at 0, as a state does");
        Shape &list = growing_.contains(parts.name) ? grown : program().sizes;
        if (std::ranges::count(list, dim) == 0)
          list.push_back(dim);
      }
    program().givenSizeCount = program().sizes.size();
    if (program().sizes.size() + grown.size() != graph_.freeDims().size())
      return unsupported("each free dimension must be the whole size of some input's axis");
    grownSymbols_ = grown;
    std::ranges::copy(grown, std::back_inserter(program().sizes));
    return {};
  }

  void openStates() {
    if (states_.empty())
      return;
    Uses uses(graph_);
    for (State &state : states_) {
      const Value &input = graph_.value(state.input);
      const Node *append = findAppend(graph_, uses, state);
      if (!append) {
        state.kept = lowering_.allocate(input.name, BufferRole::State, input.type);
        places_[indexOf(state.input)] = state.kept;
        continue;
      }
      // The old part is where the result starts, so Concat has only the new part to write.
      Stored cache =
          lowering_.allocate(input.name, BufferRole::Cache, graph_.type(append->result()));
      places_[indexOf(append->result())] = cache;
      places_[indexOf(append->operands[0])] = {cache.buffer,
                                               cache.type.withShape(input.type.shape())};
    }
    Dim hasStarted = lowering_.newSize({0, 1});
    lowering_.branch(equal(hasStarted, 0), [&] {
      for (const State &state : states_)
        if (state.kept)
          clear(*state.kept);
      lowering_.setSize(hasStarted, Expr::index(1));
    });
    // Checking before the run leaves the state as it was.
    for (const Dim &symbol : grownSymbols_)
      lowering_.require(
          lessEqual(growing_.at(symbol.parts().name), symbol.bounds().highest),
          concat("the state would outgrow the range of ", quote(symbol.parts().name)));
  }

  /// Fills all the room that the buffer has, since its free dimensions may still change.
  void clear(const Stored &state) {
    Shape room = shapeOf(capacityOf(state.type.shape()));
    int32_t zero = state.type.isQuantized() ? state.type.quantization().offsets[0] : 0;
    Expr value = Expr::number(program().buffer(state.buffer).kind, zero);
    lowering_.add({.extents = room, .stores = {{state.buffer, axesOver(room), value}}});
  }

  void closeStates() {
    // One state's next value may be another's present one, so all are read before any is written.
    std::vector<std::pair<Stored, Stored>> updates;
    for (const State &state : states_)
      if (state.kept) {
        Stored next =
            lowering_.allocate("next state", BufferRole::Temporary, graph_.type(state.output));
        lowering_.copy(placeOf(state.output), next);
        updates.emplace_back(next, *state.kept);
      }
    for (const auto &[next, kept] : updates)
      lowering_.copy(next, kept);
    Shape lengths;
    for (const Dim &symbol : grownSymbols_) {
      lengths.push_back(lowering_.newSize(symbol.bounds()));
      lowering_.setSize(lengths.back(), Expr::size(growing_.at(symbol.parts().name)));
    }
    for (size_t i = 0; i < lengths.size(); ++i)
      lowering_.setSize(grownSymbols_[i], Expr::size(lengths[i]));
  }

  Stored addPort(const std::string &name, BufferRole role, const Type &type) {
    BufferId buffer = program().addBuffer(name, role, type.kind(), type.shape());
    (role == BufferRole::Input ? program().inputs : program().outputs).push_back(buffer);
    return {buffer, type};
  }

  // The caller's buffers are reached through copies, which leaves the kernels between them free to
  // choose storage. Fusion removes the copies that nothing needs.
  void addInput(ValueId id) {
    lowering_.copy(addPort(graph_.value(id).name, BufferRole::Input, graph_.type(id)), placeOf(id));
  }

  void addOutput(const Output &output) {
    Stored from = placeOf(output.value);
    Stored to = addPort(output.name, BufferRole::Output, graph_.type(output.value));
    lowering_.add(copyKernel(program(), from.buffer, to.buffer, [&](const Expr &value) {
      return isFloat(value.kind()) ? canonicalNaN(value) : recode(value, from.type, to.type);
    }));
  }

  const Graph &graph_;
  GraphLowering lowering_;
  GraphLowering::Places places_;
  std::vector<State> states_;
  /// For each size that grows with a state, its value after a run.
  DimSubstitutions growing_;
  Shape grownSymbols_;
};

/// A kernel that makes none of the graph's own values is a step towards the next one that does.
void nameResults(const Graph &graph, Program &program) {
  std::vector<std::string> next;
  for (size_t position = program.kernels.size(); position-- > 0;) {
    Kernel &kernel = program.kernels[position];
    if (kernel.stores.empty())
      continue;
    if (graph.findValue(kernel.name) ||
        program.buffer(kernel.stores[0].buffer).role == BufferRole::Output)
      next = {kernel.name};
    kernel.results = next;
  }
}

} // namespace

Result<Program> lower(const Graph &graph, const LoweringOptions &options) {
  StandardFloats floats;
  QC_TRY(graph.verify());
  Graph plain = QC_TRY(expandComposites(graph));
  Program program = QC_TRY(Edges(plain, options).run(options.states));
  nameResults(graph, program);
  return program;
}

} // namespace qc
