// Sizes Glsl/directProduct.glsl for a product and a device.
#include "Function.h"
#include "Glsl.h"
#include "Kernels.h"
#include "Locals.h"
#include "ProductFunctions.h"

#include <bit>
#include <numeric>

namespace qc::vulkan {
namespace {

struct DirectTiles {
  int64_t stepLength;
  int64_t rows, columns;
  int64_t rowSlots, columnSlots;
  int64_t parts = 1;
};

/// The least power of two that holds `count`, up to `most`.
int64_t holding(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, most)));
}

/// A processor reads a word at a time, so long steps only make its code longer.
int64_t stepLengthFor(const Shader &shader, const Product &product) {
  int64_t word = product.isFloat() ? 1 : 4;
  int64_t deepest = product.depth.bounds().highest;
  bool takesWords = shader.device().has(IsProcessor) && deepest <= maxTrips * word;
  return std::gcd(takesWords ? word : word * holding(ceilDiv(deepest, word), 4), product.blockSize);
}

/// Splits the sums, and then shrinks the tiles, until there is work for a whole GPU. Smaller tiles
/// read more, but an idle device is worse.
void spreadOverGpu(DirectTiles &tiles, const Extents &sizes, int64_t mostParts) {
  auto tileCount = [&] {
    return sizes[0] * ceilDiv(sizes[1], tiles.rows) * ceilDiv(sizes[2], tiles.columns);
  };
  while (tiles.rows > 1 && tileCount() * mostParts < ampleThreads / 4)
    tiles.rows /= 2;
  while (tiles.columns > 1 && tileCount() * mostParts < ampleThreads / 16)
    tiles.columns /= 2;
  tiles.parts =
      std::bit_floor<uint64_t>(std::clamp<int64_t>(ampleThreads / tileCount(), 1, mostParts));
}

DirectTiles chooseTiles(const Shader &shader, const Product &product) {
  constexpr int64_t muchWork = 1 << 21;
  constexpr int64_t leastPartSteps = 2;
  // So many neighbours read one stretch of the weights.
  constexpr int64_t sideBySide = 8;
  const DeviceClass &device = shader.device();
  Extents sizes = typicalExtents({product.groups, product.rows, product.columns, product.depth});
  // Loads are what a processor spends its time on, but a large tile is slow to compile.
  bool takesLargeTiles = device.has(IsProcessor) && qc::product(sizes) >= muchWork;
  bool hasOnePlaneEach = product.input.planes + product.weights.planes == 2;
  DirectTiles tiles{stepLengthFor(shader, product),
                    holding(sizes[1], (takesLargeTiles ? 8 : 4) / (hasOnePlaneEach ? 1 : 2)),
                    holding(sizes[2], takesLargeTiles ? 16 : 4)};
  int64_t threads = 16;
  if (!device.has(IsProcessor)) {
    // The order of a float sum is fixed where it has to be the same everywhere.
    bool maySplit = !product.isFloat() || shader.program().allowsFusedMultiplyAdd;
    int64_t partLength =
        product.blockSize > 0 ? product.blockSize : leastPartSteps * tiles.stepLength;
    int64_t parts =
        std::min<int64_t>(ceilDiv(sizes[3], partLength), device.abilities.threads / sideBySide);
    spreadOverGpu(tiles, sizes, maySplit ? parts : 1);
    int64_t tileBytes = tiles.rows * tiles.columns * sizeOf(product.sumKind);
    threads = tiles.parts == 1
                  ? 128
                  : std::bit_floor<uint64_t>(std::min<int64_t>(
                        device.abilities.threads, device.abilities.sharedBytes / tileBytes));
  }
  int64_t slots = threads / tiles.parts;
  int64_t columnTiles = ceilDiv(sizes[2], tiles.columns);
  tiles.rowSlots = holding(ceilDiv(sizes[1], tiles.rows),
                           slots / holding(columnTiles, std::min(slots, sideBySide)));
  tiles.columnSlots = holding(columnTiles, slots / tiles.rowSlots);
  return tiles;
}

void writeMultiplyAdd(Shader &shader, const Product &product) {
  shader.defineText("SUM", nameOf(shader, typeOf(product.sumKind)));
  shader.defineText("PARTIAL", product.isFloat() ? "float" : "int");
  Function body(shader, "PARTIAL multiplyAdd(PARTIAL sum, uint a, uint b)", {});
  if (!product.isFloat()) {
    body.line("return sum + dotBytes(a, b);");
  } else if (shader.program().allowsFusedMultiplyAdd) {
    body.line("return fma(uintBitsToFloat(a), uintBitsToFloat(b), sum);");
  } else {
    constexpr ElemKind kind = ElemKind::Float32;
    body.line("float factors[3] = {sum, uintBitsToFloat(a), uintBitsToFloat(b)};");
    Expr sum = factor(0, kind) + factor(1, kind) * factor(2, kind);
    body.line(concat("return ", body.print(sum, GlslType::Float), ";"));
  }
  body.finish();
}

void writeBlockFunctions(Shader &shader, const Product &product) {
  constexpr ElemKind kind = ElemKind::Float32;
  const Program &program = shader.program();
  Expr scale =
      program.load(product.blockScales, axesOver(program.buffer(product.blockScales).shape));
  Function scaling(shader, "float scaleBlock(int sum, int column, int block)", {"column", "block"});
  scaling.line("int factors[1] = {sum};");
  scaling.line(
      concat("return ",
             scaling.print(cast(kind, factor(0, ElemKind::Int32)) * scale, GlslType::Float), ";"));
  scaling.finish();
  Function adding(shader, "float addBlock(float total, float scaled)", {});
  adding.line("float sums[2] = {total, scaled};");
  adding.line(
      concat("return ", adding.print(partial(0, kind) + partial(1, kind), GlslType::Float), ";"));
  adding.finish();
}

} // namespace

Launch writeDirectProduct(Shader &shader, const Product &product) {
  DirectTiles tiles = chooseTiles(shader, product);
  shader.define("TILE_ROWS", tiles.rows);
  shader.define("TILE_COLUMNS", tiles.columns);
  shader.define("ROW_SLOTS", tiles.rowSlots);
  shader.define("COLUMN_SLOTS", tiles.columnSlots);
  shader.define("PARTS", tiles.parts);
  shader.define("IS_FLOAT", product.isFloat());

  shader.define("BLOCK_STEPS", product.blockSize / tiles.stepLength);
  Dim groups = writeProductFunctions(
      shader, product,
      {tiles.rows * tiles.rowSlots, tiles.columns * tiles.columnSlots,
       tiles.rowSlots * tiles.columnSlots * tiles.parts, tiles.stepLength, tiles.columns});
  writeMultiplyAdd(shader, product);
  if (product.blockSize > 0)
    writeBlockFunctions(shader, product);
  shader << glsl::directProduct;
  return {groups, 1,
          concat("product, ", tiles.rows, "x", tiles.columns, " tiles",
                 tiles.parts > 1 ? concat(" in ", tiles.parts, " parts") : "")};
}

} // namespace qc::vulkan
