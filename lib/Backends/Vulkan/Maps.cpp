// The forms in which an invocation needs no other: maps, sequences and controls.
#include "Function.h"
#include "Kernels.h"
#include "Locals.h"
#include "qc/Kernel/Edits.h"

#include <numeric>

namespace qc::vulkan {
namespace {

constexpr int64_t mapThreads = 128;

/// Outermost first.
std::vector<int> axesInMemoryOrder(const Program &program, const Kernel &kernel) {
  const Store &store = kernel.stores.front();
  LinearIndex offset = program.buffer(store.buffer).layout.offsetOf(store.index);
  std::vector<int> order;
  for (int axis = 0; axis < kernel.rank(); ++axis)
    if (kernel.extents[axis] != 1)
      order.push_back(axis);
  std::ranges::sort(order, {}, [&](int axis) {
    return std::pair(-std::abs(offset.strideAlong(axis).value_or(INT64_MAX)), axis);
  });
  return order;
}

/// A processor reads a vector word by word, so it gains only on narrower elements.
bool gainsFromLanes(const Shader &shader, const Kernel &kernel) {
  std::vector<BufferId> buffers = kernel.reads();
  for (const Store &store : kernel.stores)
    buffers.push_back(store.buffer);
  return !shader.device().has(IsProcessor) || std::ranges::any_of(buffers, [&](BufferId id) {
    return sizeOf(shader.program().buffer(id).kind) < 4;
  });
}

Launch launchEach(Shader &shader, const Dim &count, std::string_view statement,
                  std::string algorithm) {
  shader.useThreads(mapThreads);
  shader.define("POINTS", count);
  shader << concat(
      "void main() {\n",
      shader.chain()
          ? "  for (int point = threadIndex(); point < POINTS; point += THREADS)"
          : "  int point = groupIndex() * THREADS + threadIndex();\n  if (point < POINTS)",
      "\n    ", statement, "\n}\n");
  return {ceilDiv(count, mapThreads), 1, std::move(algorithm)};
}

} // namespace

Points::Points(const Shader &shader, const Kernel &kernel, bool mayJoin) {
  std::vector<int> order = axesInMemoryOrder(shader.program(), kernel);
  std::vector<int> rows = leadingAxes(kernel, shader.chain() ? shader.chain()->rowRank : 0);
  std::erase_if(order, [&](int axis) { return std::ranges::count(rows, axis) != 0; });
  Kernel joined{.extents = kernel.extents};
  int64_t width = 1;
  if (mayJoin && !order.empty() && kernel.extents[order.back()].isConstant() &&
      gainsFromLanes(shader, kernel)) {
    int64_t length = kernel.extents[order.back()].value();
    width = length < 4 ? std::max<int64_t>(length, 1) : std::gcd<int64_t>(length, 4);
    joined.extents[order.back()] = length / width;
  }
  Exprs axes(kernel.rank());
  mergeAxes(kernel, rows, workgroupAxis, axes);
  count = mergeAxes(joined, order, 0, axes);
  lanes.assign(width, axes);
  for (int64_t lane = 0; lane < width && width > 1; ++lane)
    lanes[lane][order.back()] = axes[order.back()] * width + lane;
}

std::vector<Store> storesOfLanes(const std::vector<Store> &stores,
                                 const std::vector<Exprs> &lanes) {
  std::vector<Store> all;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    Kernel own = withAxes({.stores = stores}, lanes[lane]);
    own.changeExpressions([&](const Expr &root) {
      return substituteAccumulator(
          root, [&](const Expr &sum) { return partial(lane, sum.kind(), sum.range()); });
    });
    all.insert(all.end(), own.stores.begin(), own.stores.end());
  }
  return all;
}

Launch writeMap(Shader &shader, const Kernel &kernel) {
  Points points(shader, kernel, true);
  Function body(shader, "void compute(int point)", {"point"});
  body.print(storesOfLanes(kernel.stores, points.lanes));
  body.finish();
  return launchEach(shader, points.count, "compute(point);", "map");
}

Launch writeSequence(Shader &shader, const Kernel &kernel) {
  const std::vector<int> &independent = std::get<Sequence>(kernel.form).independentAxes;
  std::vector<int> ordered;
  for (int axis = 0; axis < kernel.rank(); ++axis)
    if (std::ranges::count(independent, axis) == 0)
      ordered.push_back(axis);
  Exprs axes(kernel.rank());
  Dim count = mergeAxes(kernel, independent, 0, axes);
  Dim trips = mergeAxes(kernel, ordered, 1, axes);
  Function body(shader, "void compute(int point, int trip)", {"point", "trip"});
  body.print(withAxes(kernel, axes).stores);
  body.finish();
  shader.define("TRIPS", trips);
  shader.define("ROUND_TRIPS", maxTrips);
  Launch launch = launchEach(shader, count,
                             "for (int trip = int(arguments.round) * ROUND_TRIPS,\n"
                             "         end = min(trip + ROUND_TRIPS, TRIPS); trip < end; ++trip)\n"
                             "      compute(point, trip);",
                             "sequence");
  launch.rounds = ceilDiv(trips, maxTrips);
  return launch;
}

Launch writeAnswer(Shader &shader, const Expr &value, BufferId answer) {
  shader.willWrite(answer);
  Function body(shader, "void compute()", {});
  Value result = body.print(Exprs{cast(ElemKind::Int64, value)})[0];
  body.line(concat("if (", result.text, " != 0)"));
  body.line(concat("  ", shader.unit(answer, sizeof(int64_t), "0"), " = ",
                   toBits(shader, ElemKind::Int64, result), ";"));
  body.finish();
  return launchEach(shader, 1, "compute();", "check");
}

} // namespace qc::vulkan
