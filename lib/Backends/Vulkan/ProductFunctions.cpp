#include "ProductFunctions.h"

#include "Function.h"
#include "Kernels.h"
#include "Units.h"

namespace qc::vulkan {
namespace {

std::string hex(uint32_t bits) { return concat("0x", std::hex, bits, "u"); }

/// A line's place is its offset in runs, and then its position in each checked dimension. A step
/// adds to each an amount that is the same for all lines.
class ProductFunctions {
public:
  ProductFunctions(Shader &shader, const Product &product, int64_t stepLength)
      : shader_(shader), product_(product), length_(stepLength),
        run_(std::min(product.run, stepLength)), words_(product.isFloat() ? length_ : length_ / 4),
        steps_(ceilDiv(product.depth, length_)), step_(Expr::axis(0, steps_)) {}

  void write() {
    shader_.define("STEPS", steps_);
    shader_.define("WORDS", words_);
    writeOperand(product_.input, "Input", "INPUT");
    if (product_.areWeightsPacked)
      writePackedWeights();
    else
      writeOperand(product_.weights, "Weights", "WEIGHT");
    writeMasks();
  }

private:
  Function locating(std::string_view name, std::string_view prefix, size_t places, int planes) {
    shader_.define(concat(prefix, "_PLACES"), static_cast<int64_t>(places));
    shader_.define(concat(prefix, "_PLANES"), planes);
    return {shader_,
            concat("void locate", name, "(int line, int group, out int place[", places, "])"),
            {"line", "group"}};
  }

  Function loading(std::string_view name, size_t places, int planes) {
    return {shader_,
            concat("void load", name, "(int place[", places, "], int step, out uint words[",
                   planes * words_, "])"),
            {"step"}};
  }

  static void finishLoading(Function &body, const Words &words) {
    for (size_t i = 0; i < words.size(); ++i)
      body.line(concat("words[", i, "] = ", words[i], ";"));
    body.finish();
  }

  /// The position along each axis of the sum, `offset` terms into the step.
  Exprs termAt(int64_t offset) const {
    Expr position = step_ * length_ + offset;
    if (qc::product(product_.taps) == 1) {
      Exprs index(product_.taps.size());
      index.push_back(position);
      return index;
    }
    Shape shape = shapeOf(product_.taps);
    shape.emplace_back(roundUp(product_.channels.value(), product_.run));
    return unflattenIndex(position, shape);
  }

  Expr isWithinDepth(int64_t offset) const {
    if (offset == 0 || steps_ * length_ == product_.depth)
      return Expr::number(ElemKind::Bool, 1);
    return less(step_ * length_ + offset, product_.depth);
  }

  /// Unlike Expr's division, it knows that nothing remains.
  Expr inRuns(LinearIndex offset) const {
    auto divides = [&](const auto &term) { return term.second % run_ == 0; };
    if (!std::ranges::all_of(offset.terms, divides))
      return offset.toExpr() / run_;
    for (auto &[term, stride] : offset.terms)
      stride /= run_;
    offset.constant /= run_;
    return offset.toExpr();
  }

  void writeOperand(const Product::Operand &operand, std::string_view name,
                    std::string_view prefix) {
    const Buffer &buffer = shader_.program().buffer(operand.buffer);
    size_t places = operand.checkedDims.size() + 1;
    Function locate = locating(name, prefix, places, operand.planes);
    locate.line(concat(
        "place[0] = ", locate.printIndex(inRuns(buffer.layout.offsetOf(operand.index))), ";"));
    for (size_t i = 1; i < places; ++i)
      locate.line(concat(
          "place[", i, "] = ", locate.printIndex(operand.index[operand.checkedDims[i - 1]]), ";"));
    locate.finish();

    Function load = loading(name, places, operand.planes);
    int64_t runBytes = run_ * sizeOf(buffer.kind);
    Words raw;
    for (int64_t offset = 0; offset < length_; offset += run_)
      appendUnit(raw, loadRun(load, operand, offset), runBytes, offset * sizeOf(buffer.kind));
    finishLoading(load, planesOf(load, raw, buffer.kind));
  }

  std::string loadRun(Function &body, const Product::Operand &operand, int64_t offset) {
    const Buffer &buffer = shader_.program().buffer(operand.buffer);
    Exprs term = termAt(offset);
    Exprs moved;
    for (const Extents &moves : operand.moves) {
      LinearIndex distance;
      for (size_t axis = 0; axis < term.size(); ++axis)
        distance.add(term[axis], moves[axis]);
      moved.push_back(distance.toExpr());
    }
    Words conditions;
    if (Expr within = isWithinDepth(offset); within != Expr::number(ElemKind::Bool, 1))
      conditions.push_back(body.print(within, GlslType::Bool));
    for (size_t i = 0; i < operand.checkedDims.size(); ++i) {
      int dim = operand.checkedDims[i];
      std::string position = body.printIndex(moved[dim]);
      std::string extent = body.printIndex(Expr::size(buffer.shape[dim]));
      conditions.push_back(body.declare(
          "bool", concat("uint(place[", i + 1, "] + ", position, ") < uint(", extent, ")")));
    }
    int64_t bytes = run_ * sizeOf(buffer.kind);
    std::string type = typeOfUnit(bytes);
    std::string position = "place[0] + " + body.printIndex(inRuns(buffer.layout.offsetOf(moved)));
    auto read = [&](const std::string &at) {
      return body.declare(type, concat(type, "(", shader_.unit(operand.buffer, bytes, at), ")"));
    };
    if (conditions.empty())
      return read(position);
    std::string isInside = body.declare("bool", join(conditions, " && "));
    std::string found = read(body.declare("int", concat(isInside, " ? ", position, " : 0")));
    uint32_t zeros = sizeOf(buffer.kind) == 1 ? (operand.zero & 0xffU) * 0x01010101
                                              : (operand.zero & 0xffffU) * 0x00010001;
    return body.declare(type, concat(isInside, " ? ", found, " : ", type, "(", hex(zeros), ")"));
  }

  static Words planesOf(Function &body, const Words &raw, ElemKind kind) {
    if (isFloat(kind))
      return raw;
    Words planes;
    for (int64_t plane = 0; plane < sizeOf(kind); ++plane)
      for (size_t word = 0; word < raw.size(); word += sizeOf(kind)) {
        std::string bytes = raw[word];
        if (sizeOf(kind) == 2) {
          auto pair = [&](size_t i) {
            std::string spread =
                body.declare("uint", concat(raw[i], " >> ", 8 * plane, " & 0xff00ffu"));
            return concat("(", spread, " | ", spread, " >> 8)");
          };
          std::string low = pair(word);
          bytes = concat("bitfieldInsert(", low, ", ", pair(word + 1), ", 16, 16)");
        }
        bool isSignedAlready = isSigned(kind) && plane + 1 == sizeOf(kind);
        planes.push_back(isSignedAlready ? bytes : bytes + " ^ 0x80808080u");
      }
    return planes;
  }

  void writePackedWeights() {
    const Product::Operand &weights = product_.weights;
    Extents shape = extentsOf(shader_.program().buffer(weights.buffer).shape);
    int64_t bytes = words_ * wordBytes;
    int64_t perUnit = Product::unitBytes / bytes;
    int64_t line = shape[3] / bytes;
    Function locate = locating("Weights", "WEIGHT", 1, weights.planes);
    locate.line(
        concat("place[0] = group * ", shape[1] * shape[2] * line, " + line * ", perUnit, ";"));
    locate.finish();
    Function load = loading("Weights", 1, weights.planes);
    Words words;
    for (int plane = 0; plane < weights.planes; ++plane) {
      Expr offset = (step_ / perUnit * weights.planes + plane) * line + step_ % perUnit;
      std::string unit =
          shader_.unit(weights.buffer, bytes, "place[0] + " + load.printIndex(offset));
      appendUnit(words, load.declare(typeOfUnit(bytes), unit), bytes);
    }
    finishLoading(load, words);
  }

  void writeMasks() {
    Function body(shader_, "void loadMasks(int step, out uint words[WORDS])", {"step"});
    int64_t perWord = length_ / words_;
    bool isFull = qc::product(product_.taps) * product_.channels == steps_ * length_;
    Words masks;
    for (int64_t word = 0; word < words_; ++word) {
      Expr mask = Expr::number(ElemKind::UInt32, product_.needsMasks() && !isFull ? 0 : UINT32_MAX);
      for (int64_t i = 0; i < perWord && product_.needsMasks() && !isFull; ++i) {
        int64_t offset = word * perWord + i;
        Expr isReal = isWithinDepth(offset) & less(termAt(offset).back(), product_.channels);
        uint32_t bits = product_.isFloat() ? UINT32_MAX : 0xffU << 8 * i;
        mask = mask | select(isReal, Expr::number(ElemKind::UInt32, bits), 0);
      }
      masks.push_back(body.print(mask, GlslType::UInt));
    }
    finishLoading(body, masks);
  }

  Shader &shader_;
  const Product &product_;
  int64_t length_;
  int64_t run_;
  int64_t words_;
  Dim steps_;
  Expr step_;
};

void writeFinish(Shader &shader, const Product &product, int64_t widest) {
  bool hasQuads = widest >= 4 && product.columns.isConstant() && product.columns.value() % 4 == 0;
  int64_t width = hasQuads ? 4 : 1;
  Expr column = Expr::axis(Product::ColumnAxis, floorDiv(product.columns, width));
  std::vector<Exprs> lanes;
  lanes.reserve(width);
  for (int64_t lane = 0; lane < width; ++lane)
    lanes.push_back({Expr::axis(Product::RowAxis, product.rows),
                     Expr::axis(Product::GroupAxis, product.groups), column * width + lane});
  shader.define("WIDTH", width);
  shader.defineText(
      "RESULT", nameOf(shader, product.blockSize > 0 ? GlslType::Float : typeOf(product.sumKind)));
  Function body(shader, "void finish(int row, int group, int column, RESULT sums[WIDTH])",
                {"row", "group", "column"});
  body.print(storesOfLanes(product.stores, lanes));
  body.finish();
}

} // namespace

Dim writeProductFunctions(Shader &shader, const Product &product, const ProductBlocks &blocks) {
  Dim rowBlocks = ceilDiv(product.rows, blocks.rows);
  Dim columnBlocks = ceilDiv(product.columns, blocks.columns);
  shader.useThreads(blocks.threads);
  shader.define("INPUT_OFFSET", product.input.offset);
  shader.define("WEIGHT_OFFSET", product.weights.offset);
  shader.define("ROWS", product.rows);
  shader.define("COLUMNS", product.columns);
  shader.define("ROW_BLOCKS", rowBlocks);
  shader.define("COLUMN_BLOCKS", columnBlocks);
  ProductFunctions(shader, product, blocks.stepLength).write();
  writeFinish(shader, product, blocks.widest);
  return product.groups * rowBlocks * columnBlocks;
}

} // namespace qc::vulkan
