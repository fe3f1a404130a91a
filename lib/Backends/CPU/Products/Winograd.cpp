#include "Winograd.h"

#include "Microkernel.h"
#include "ProductEpilogue.h"
#include "WinogradPatches.h"
#include "WinogradWeights.h"

namespace qc::cpu {
namespace {

enum Axis { ImageAxis, DownAxis, AcrossAxis, ColumnAxis };

/// The weights that stay in the first-level cache while a batch's rows pass, and how far ahead of
/// them the next are fetched.
constexpr int64_t stretchBytes = 8 << 10;
constexpr int64_t prefetchBytes = 16 << 10;
/// Fewer tiles than this share out badly among threads.
constexpr int64_t enoughTiles = 8;
/// A smaller model may fit the last-level cache even with its weights transformed.
constexpr int64_t cachedModelBytes = 16 << 20;

class WinogradEmitter {
public:
  WinogradEmitter(StepEmitter &step, const Kernel &kernel, const Exprs &axes,
                  const WinogradProblem &problem, const WinogradPlan &plan)
      : step_(step), problem_(problem), plan_(plan), product_(plan.product),
        input_(std::get<Contraction>(kernel.form).input),
        inputStrides_(OperandStrides(step.program(), kernel, input_).reduced),
        epilogue_(step, withAxes(kernel, axes).stores, ColumnAxis, problem.columns,
                  plan.across.outputs, ElemKind::Int32),
        lanes_(step.target().lanes()), inputPointBytes_(2 * roundUp(problem.channels, 2 * lanes_)),
        productPointBytes_(stepBytes * roundUp(product_.blockColumns, lanes_)),
        // An odd number of lines keeps the patches apart in the cache's sets.
        inputPatchBytes_(roundUp(plan.points() * inputPointBytes_, cacheLine) | cacheLine),
        productPatchBytes_(roundUp(plan.points() * productPointBytes_, cacheLine) | cacheLine) {
    input_.index = substituteAxes(input_.index, axes);
  }

  /// A step's tile is one batch by a part of the columns. A call transforms each of its batches
  /// once, so the parts are few.
  StepShape emit(const WeightMatrix &weights) {
    weights_ =
        step_.addConstant(plan_.transformsWeights ? packWinogradTaps(plan_, weights)
                                                  : packWinogradWeights(plan_, weights, lanes_));
    if (plan_.transformsWeights)
      weightRow_ = step_.scratch(plan_.across.points() * plan_.madePointBytes());
    if (input_.offset != 0)
      starts_ = step_.addConstant(packWinogradStarts(plan_, weights, lanes_));
    inputs_ = step_.scratch(plan_.tilesPerBatch * product_.tileRows * inputPatchBytes_);
    products_ = step_.scratch(plan_.tilesPerBatch * product_.tileRows * productPatchBytes_);
    sums_ = step_.scratch(plan_.down.outputs * plan_.across.outputs * productPointBytes_);
    rows_ = step_.onStack(llvm::ArrayType::get(step_.getPtrTy(), product_.tileRows));
    Dim batches = plan_.batchCount(plan_.patches);
    int64_t blocks = ceilDiv(problem_.columns, product_.blockColumns);
    int64_t typical = plan_.batchCount(plan_.typicalPatches).value();
    int64_t parts =
        std::min(ceilDiv(enoughTiles, typical), ceilDiv(blocks, typical < enoughTiles / 2 ? 2 : 4));
    sharers_ = ceilDiv(plan_.typicalPatches, product_.tileRows) / typical;
    step_.forEachTile([&](Value *tile) {
      Value *part = step_.CreateURem(tile, step_.index(parts));
      enterBatch(step_.CreateUDiv(tile, step_.index(parts)), batches);
      step_.ifThen(
          step_.CreateOr(step_.CreateIsNull(part), step_.CreateICmpEQ(tile, step_.firstTile())),
          [&] {
            forEachPatch([&](Value *patch, const Values &at) { transformInput(patch, at); });
          });
      auto firstBlock = [&](Value *of) {
        return step_.CreateUDiv(step_.times(of, blocks), step_.index(parts));
      };
      step_.loop(firstBlock(part), firstBlock(step_.plus(part, 1)),
                 [&](Value *block) { emitBlock(block); });
    });
    return {batches * parts, plan_.cycles * plan_.patches.bounds().highest / plan_.typicalPatches,
            concat("Winograd F(", plan_.down.outputs, "x", plan_.across.outputs, ", 3x3), ",
                   product_.describe(), plan_.transformsWeights ? ", from taps" : "")};
  }

private:
  void enterBatch(Value *batch, const Dim &batches) {
    auto firstOf = [&](Value *position) {
      Value *tiles = step_.size(ceilDiv(plan_.patches, product_.tileRows));
      return step_.times(step_.CreateUDiv(step_.CreateNSWMul(position, tiles), step_.size(batches)),
                         product_.tileRows);
    };
    firstPatch_ = firstOf(batch);
    patchCount_ = step_.CreateNSWSub(
        step_.smaller(firstOf(step_.plus(batch, 1)), step_.size(plan_.patches)), firstPatch_);
  }

  /// The body gets the patch's place in the batch, and the position of its first output.
  void forEachPatch(const std::function<void(Value *, const Values &)> &body) {
    Exprs parts = unflattenIndex(Expr::axis(0, plan_.patches),
                                 {problem_.images, ceilDiv(problem_.height, plan_.down.outputs),
                                  ceilDiv(problem_.width, plan_.across.outputs)});
    step_.loop(step_.index(0), patchCount_, [&](Value *patch) {
      ExprEmitter position(step_, {{step_.CreateNSWAdd(firstPatch_, patch)}});
      body(patch, {position.emit(parts[0]), position.emit(parts[1] * plan_.down.outputs),
                   position.emit(parts[2] * plan_.across.outputs)});
    });
  }

  /// Past the last window, a patch repeats a row or column. That changes only outputs that are not
  /// stored.
  Values inputOffsets(const WinogradAxis &axis, const Dim &extent, Value *first, int64_t stride) {
    Value *last = step_.plus(step_.partOf(extent, first, axis.outputs), 1);
    Values offsets;
    for (int i = 0; i < axis.points(); ++i)
      offsets.push_back(
          step_.times(i < 3 ? step_.index(i) : step_.smaller(step_.index(i), last), stride));
    return offsets;
  }

  void transformInput(Value *patch, const Values &at) {
    Value *corner = ExprEmitter(step_, {at}).address(input_.buffer, input_.index);
    Values down = inputOffsets(plan_.down, problem_.height, at[DownAxis], inputStrides_[0]);
    Values across = inputOffsets(plan_.across, problem_.width, at[AcrossAxis], inputStrides_[1]);
    int words = 2 * lanes_;
    step_.loop(ceilDiv(problem_.channels, words), [&](Value *vector) {
      Value *from = step_.advance(corner, step_.times(vector, words));
      Value *to = step_.advance(
          inputs_, step_.multiplyAdd(patch, inputPatchBytes_, step_.times(vector, 2 * words)));
      transformInputPatch(
          step_, plan_,
          [&](int y, int x) {
            Value *bytes = step_.load(step_.typeOf(ElemKind::UInt8, words),
                                      step_.advance(step_.advance(from, across[x]), down[y]));
            return step_.CreateZExt(bytes, step_.typeOf(ElemKind::Int16, words));
          },

          [&](int y, int x, Value *point) {
            step_.CreateStore(
                point, step_.advance(to, (y * plan_.across.points() + x) * inputPointBytes_));
          });
    });
  }

  void emitBlock(Value *block) {
    Value *firstColumn = step_.times(block, product_.blockColumns);
    Value *columns = step_.partOf(problem_.columns, firstColumn, product_.blockColumns);
    Value *vectors = step_.CreateUDiv(step_.plus(columns, lanes_ - 1), step_.index(lanes_));
    std::vector<int> widths = tileSizes(ceilDiv(problem_.columns, lanes_), product_.panelVectors);
    Value *panels = step_.CreateUDiv(step_.plus(columns, product_.panelColumns - 1),
                                     step_.index(product_.panelColumns));
    step_.loop(step_.index(0), panels, [&](Value *panel) {
      forSmallestFit(step_, widths,
                     step_.CreateNSWSub(vectors, step_.times(panel, product_.panelVectors)),
                     [&](int width) {
                       multiplyPanel(firstColumn, step_.times(panel, product_.panelColumns), width);
                     });
    });
    forEachPatch([&](Value *patch, const Values &at) {
      step_.loop(step_.index(0), vectors, [&](Value *vector) {
        transformOutput(patch, firstColumn, step_.times(vector, lanes_));
      });
      emitStores(at, firstColumn, columns);
    });
  }

  void emitStores(const Values &at, Value *firstColumn, Value *columns) {
    Value *height = step_.partOf(problem_.height, at[DownAxis], plan_.down.outputs);
    Value *width = step_.partOf(problem_.width, at[AcrossAxis], plan_.across.outputs);
    step_.loop(step_.index(0), height, [&](Value *y) {
      epilogue_.emit(width, columns, [&](Value *x) {
        return ProductEpilogue::Row{
            {at[ImageAxis], step_.CreateNSWAdd(at[DownAxis], y),
             step_.CreateNSWAdd(at[AcrossAxis], x), firstColumn},
            step_.advance(sums_, step_.times(step_.multiplyAdd(y, plan_.across.outputs, x),
                                             productPointBytes_))};
      });
    });
  }

  /// Of a panel, whose points are asked for in order.
  Value *weightsAt(Value *column, int width, Value *point) {
    int64_t columnBytes = product_.format.columnBytes();
    if (!plan_.transformsWeights)
      return step_.advance(weights_,
                           step_.multiplyAdd(column, plan_.points() * columnBytes,
                                             step_.times(point, width * lanes_ * columnBytes)));
    for (int y = 0; y < plan_.down.points(); ++y)
      step_.ifThen(step_.CreateICmpEQ(point, step_.index(y * plan_.across.points())), [&] {
        transformWeightRow(step_, plan_, y, width, weights_, column, weightRow_);
      });
    return step_.advance(weightRow_,
                         step_.times(step_.CreateURem(point, step_.index(plan_.across.points())),
                                     plan_.madePointBytes()));
  }

  /// To a microkernel, the points are a series of panels with an input each.
  void multiplyPanel(Value *firstColumn, Value *inBlock, int width) {
    const PanelFormat &format = product_.format;
    int64_t pointBytes = width * lanes_ * format.columnBytes();

    int64_t together = plan_.transformsWeights ? 1 : plan_.points();
    while (together > 1 && plan_.tilesPerBatch > 1 &&
           (together * pointBytes > stretchBytes || plan_.points() % together != 0))
      --together;
    Value *tileCount = step_.CreateUDiv(step_.plus(patchCount_, product_.tileRows - 1),
                                        step_.index(product_.tileRows));
    Value *share = step_.CreateUDiv(step_.index(together * pointBytes), tileCount);
    Value *perStep =
        step_.CreateUDiv(step_.plus(tileCount, width * lanes_ * stepBytes - 1), tileCount);
    step_.loop(plan_.points() / together, [&](Value *stretch) {
      Value *weights = weightsAt(step_.CreateNSWAdd(firstColumn, inBlock), width,
                                 step_.times(stretch, together));
      step_.loop(step_.index(0), tileCount, [&](Value *tile) {
        Value *first = step_.times(tile, product_.tileRows);
        // Rows past the last patch are in the scratch memory too, and nothing reads their sums.
        for (int i = 0; i < product_.tileRows; ++i)
          step_.CreateStore(
              step_.advance(inputs_,
                            step_.multiplyAdd(step_.plus(first, i), inputPatchBytes_,
                                              step_.times(stretch, together * inputPointBytes_))),
              step_.pointerAt(rows_, i));
        Value *sums = step_.advance(
            products_, step_.multiplyAdd(first, productPatchBytes_,
                                         step_.multiplyAdd(stretch, together * productPointBytes_,
                                                           step_.times(inBlock, stepBytes))));
        Value *ahead =
            step_.advance(weights, step_.plus(step_.CreateMul(tile, share),
                                              std::max(prefetchBytes, together * pointBytes)));
        forSmallestFit(
            step_, tileSizes(plan_.patches, product_.tileRows),
            step_.CreateNSWSub(patchCount_, first), [&](int height) {
              Microkernel{format,           height,  width, productPatchBytes_, productPointBytes_,
                          inputPointBytes_, sharers_}
                  .call(step_,
                        {rows_, weights, step_.index(together), sums, nullptr, ahead, perStep});
            });
      });
    });
  }

  void transformOutput(Value *patch, Value *firstColumn, Value *inBlock) {
    llvm::Type *type = step_.typeOf(ElemKind::Int32, lanes_);
    Value *from = step_.advance(
        products_, step_.multiplyAdd(patch, productPatchBytes_, step_.times(inBlock, stepBytes)));
    Value *to = step_.advance(sums_, step_.times(inBlock, stepBytes));
    Value *column = step_.CreateNSWAdd(firstColumn, inBlock);
    transformOutputPatch(
        step_, plan_,
        [&](int y, int x) {
          Value *point = step_.load(
              type, step_.advance(from, (y * plan_.across.points() + x) * productPointBytes_));
          if (starts_ && y == WinogradAxis::commonPoint && x == WinogradAxis::commonPoint)
            point = step_.CreateAdd(
                point, step_.load(type, step_.advance(starts_, step_.times(column, stepBytes))));
          return point;
        },

        [&](int y, int x, Value *sum) {
          step_.CreateStore(sum,
                            step_.advance(to, (y * plan_.across.outputs + x) * productPointBytes_));
        });
  }

  StepEmitter &step_;
  const WinogradProblem &problem_;
  const WinogradPlan &plan_;
  const ProductPlan &product_;
  Contraction::Operand input_;
  Extents inputStrides_;
  ProductEpilogue epilogue_;
  int lanes_;
  /// In the scratch memory, a patch has the channels of each point, or a block's columns.
  int64_t inputPointBytes_, productPointBytes_, inputPatchBytes_, productPatchBytes_;
  int64_t sharers_ = 1;
  Value *weightRow_ = nullptr;
  Value *weights_ = nullptr, *starts_ = nullptr;
  Value *inputs_ = nullptr, *products_ = nullptr, *sums_ = nullptr, *rows_ = nullptr;
  Value *firstPatch_ = nullptr, *patchCount_ = nullptr;
};

} // namespace

std::optional<StepShape> emitWinograd(StepEmitter &step, const Kernel &kernel,
                                      const ProductProblem &product, double directCycles) {
  const auto &contraction = std::get<Contraction>(kernel.form);

  ContractionAxes classes(kernel);
  std::vector<int> rows = classes.rows;
  if (product.input != ElemKind::UInt8 || !classes.groups.empty() || !classes.column ||
      rows.size() < 2 || contraction.extents != Shape{3, 3, contraction.extents.back()})
    return std::nullopt;
  int down = rows[rows.size() - 2];
  int across = rows.back();
  OperandStrides strides(step.program(), kernel, contraction.input);
  if (strides.reduced[0] != strides.parallel[down] ||
      strides.reduced[1] != strides.parallel[across] || strides.reduced[2] != 1)
    return std::nullopt;
  rows.resize(rows.size() - 2);
  Exprs axes(kernel.rank() + contraction.extents.size());
  WeightMatrix weights(step.program(), kernel, {}, classes.column);
  WinogradProblem problem{mergeAxes(kernel, rows, ImageAxis, axes),
                          mergeAxes(kernel, {down}, DownAxis, axes),
                          mergeAxes(kernel, {across}, AcrossAxis, axes),
                          contraction.extents.back().value(),
                          mergeAxes(kernel, {*classes.column}, ColumnAxis, axes).value(),
                          product.weightBits,
                          largestSumOf(weights, contraction.input.offset),
                          step.constantBytes() > cachedModelBytes};
  std::optional<WinogradPlan> plan = planWinograd(step.target(), problem);
  if (!plan || plan->cycles >= directCycles)
    return std::nullopt;
  return WinogradEmitter(step, kernel, axes, problem, *plan).emit(weights);
}

} // namespace qc::cpu
