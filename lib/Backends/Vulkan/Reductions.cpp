// Reductions: a small window as one expression, and any other through Glsl/reduction.glsl.
#include "Function.h"
#include "Glsl.h"
#include "Kernels.h"
#include "Locals.h"
#include "Rewrites.h"
#include "qc/Kernel/Edits.h"

#include <bit>

namespace qc::vulkan {
namespace {

constexpr int64_t maxUnrolledTerms = 25;

Expr combined(const Reduction &reduction, const Expr &partial, const Expr &term) {
  return Expr::apply(reduction.combine, partial.kind(), {partial, term});
}

/// Its terms then share their index arithmetic.
Kernel unrolled(const Kernel &kernel) {
  const auto &reduction = std::get<Reduction>(kernel.form);
  Extents extents = extentsOf(reduction.extents);
  Extents position(extents.size());
  Expr total = reduction.identity();
  for (int64_t left = product(extents); left > 0; --left, nextIndex(position, extents)) {
    Exprs axes = axesOver(kernel.extents);
    std::ranges::transform(position, std::back_inserter(axes), Expr::index);
    total = combined(reduction, total, substituteAxes(reduction.term, axes));
  }
  Kernel map{.extents = kernel.extents, .stores = kernel.stores};
  map.changeExpressions([&](const Expr &root) { return substituteAccumulator(root, total); });
  return map;
}

class ReductionWriter {
public:
  ReductionWriter(Shader &shader, const Kernel &kernel)
      : shader_(shader), kernel_(kernel), reduction_(std::get<Reduction>(kernel.form)),
        kind_(reduction_.term.kind()),
        pointsAreAdjacent_(!shader.chain() && !readsAlongLastAxis(shader.program(), kernel)),
        points_(shader, kernel, pointsAreAdjacent_), rows_(reduction_.extents) {
    if (!rows_.empty()) {
      rowLength_ = rows_.back();
      rows_.pop_back();
    }
  }

  Launch write() {
    // Lanes that get no term hold the identity, so they can be left out of the fold.
    int64_t longestRow = std::max<int64_t>(rowLength_.bounds().highest, 1);
    int64_t lanes = reduction_.isInterleaved
                        ? std::bit_ceil<uint64_t>(std::min<int64_t>(longestRow, Reduction::lanes))
                        : 1;
    Dim rowTrips = ceilDiv(rowLength_, lanes);
    Dim trips = elementCount(rows_) * rowTrips;
    int64_t segments = segmentsFor(lanes, trips);
    int64_t threads = shader_.useThreads(std::max<int64_t>(lanes * segments, 64));
    segments = std::min(segments, threads / lanes);
    int64_t slots = threads / (lanes * segments);
    Dim segmentTrips = ceilDiv(trips, segments);
    bool hasRounds = segmentTrips.bounds().highest > maxTrips;
    Launch launch{ceilDiv(points_.count, slots),
                  hasRounds ? max(ceilDiv(segmentTrips, maxTrips), 1) : 1,
                  concat("reduction, ", lanes * segments, " to a point")};
    for (const auto &[name, value] : std::initializer_list<std::pair<const char *, Dim>>{
             {"IS_STAGE", shader_.chain() != nullptr},
             {"SLOTS", slots},
             {"LANES", lanes},
             {"SEGMENTS", segments},
             {"WIDTH", width()},
             {"POINTS_ARE_ADJACENT", pointsAreAdjacent_},
             {"POINTS", points_.count},
             {"HAS_ONE_ROW", elementCount(rows_) == 1},
             {"ROW_LENGTH", rowLength_},
             {"ROW_TRIPS", max(rowTrips, 1)},
             {"TRIPS", trips},
             {"SEGMENT_TRIPS", segmentTrips},
             {"BATCH", batchFor(segmentTrips)},
             {"HAS_ROUNDS", hasRounds},
             {"ROUND_TRIPS", maxTrips},
             {"ROUNDS", launch.rounds}})
      shader_.define(name, value);
    shader_.defineText("TERM", nameOf(shader_, typeOf(kind_)));
    writeFunctions();
    if (hasRounds)
      writeCarrying(saturatingMul(launch.groups.bounds().highest, threads));
    shader_ << glsl::reduction;
    return launch;
  }

private:
  int width() const { return static_cast<int>(points_.lanes.size()); }

  int64_t segmentsFor(int64_t lanes, const Dim &trips) const {
    constexpr int64_t leastSegmentTrips = 4;
    constexpr int64_t mostSegments = 64;
    if (!isAssociative(shader_.program(), reduction_) || shader_.device().has(IsProcessor))
      return 1;
    Extents typical = typicalExtents({points_.count, trips});
    return std::bit_floor<uint64_t>(std::max<int64_t>(
        std::min({ampleThreads / lanes / typical[0], typical[1] / leastSegmentTrips,
                  shader_.device().abilities.threads / lanes, mostSegments}),
        1));
  }

  /// A processor does not wait for memory as a GPU does, and a long term makes long code.
  int64_t batchFor(const Dim &trips) const {
    constexpr int64_t mostTerms = 16;
    constexpr int shortTerm = 12;
    if (shader_.device().has(IsProcessor) || reduction_.term.depth() > shortTerm)
      return 1;
    int64_t typical = typicalExtents({1, trips})[1];
    return ceilDiv(typical,
                   ceilDiv(typical, std::min<int64_t>(mostTerms, 2 * mostTerms / width())));
  }

  void writeFunctions() {
    GlslType type = typeOf(kind_);
    Function identity(shader_, "TERM identity()", {});
    identity.line(concat("return ", identity.print(reduction_.identity(), type), ";"));
    identity.finish();

    Function combine(shader_, "TERM combine(TERM a, TERM b)", {});
    combine.line("TERM sums[2] = {a, b};");
    Expr both = combined(reduction_, partial(0, kind_), partial(1, kind_));
    combine.line(concat("return ", combine.print(both, type), ";"));
    shader_.define("GUARDS_SUMS", both.op() == ExprOp::Add && shader_.needsGuard(both));
    combine.finish();

    Exprs terms;
    for (Exprs axes : points_.lanes) {
      std::ranges::copy(unflattenIndex(Expr::axis(1, elementCount(rows_)), rows_),
                        std::back_inserter(axes));
      axes.push_back(Expr::axis(2, rowLength_));
      terms.push_back(substituteAxes(reduction_.term, axes));
    }
    Function load(shader_, "void loadTerms(int point, int row, int last, out TERM terms[WIDTH])",
                  {"point", "row", "last"});
    for (int lane = 0; const Value &term : load.print(terms))
      load.line(concat("terms[", lane++, "] = ", convert(shader_, term, type), ";"));
    load.finish();

    Function finish(shader_, "void finish(int point, TERM sums[WIDTH])", {"point"});
    finish.print(storesOfLanes(kernel_.stores, points_.lanes));
    finish.finish();
  }

  /// How partial results get from one round to the next.
  void writeCarrying(int64_t carriers) {
    BufferId kept = shader_.plan().placement.addScratch(kind_, saturatingMul(carriers, width()));
    std::vector<Store> stores;
    stores.reserve(width());
    for (int lane = 0; lane < width(); ++lane)
      stores.push_back({kept, {Expr::axis(0, carriers) * width() + lane}, partial(lane, kind_)});
    Function handOver(shader_, "void handOver(int carrier, TERM sums[WIDTH])", {"carrier"});
    handOver.print(stores);
    handOver.finish();
    Function takeOver(shader_, "void takeOver(int carrier, out TERM sums[WIDTH])", {"carrier"});
    for (int lane = 0; lane < width(); ++lane)
      takeOver.line(concat(
          "sums[", lane, "] = ",
          takeOver.print(shader_.program().load(kept, stores[lane].index), typeOf(kind_)), ";"));
    takeOver.finish();
  }

  Shader &shader_;
  const Kernel &kernel_;
  const Reduction &reduction_;
  ElemKind kind_;
  bool pointsAreAdjacent_;
  Points points_;
  Shape rows_; // All of the reduction's axes but the last.
  Dim rowLength_ = 1;
};

} // namespace

Launch writeReduction(Shader &shader, const Kernel &kernel) {
  const auto &reduction = std::get<Reduction>(kernel.form);
  if (reduction.isInterleaved || !isStatic(reduction.extents) ||
      product(extentsOf(reduction.extents)) > maxUnrolledTerms)
    return ReductionWriter(shader, kernel).write();
  Launch launch = writeMap(shader, unrolled(kernel));
  launch.algorithm = "window";
  return launch;
}

} // namespace qc::vulkan
