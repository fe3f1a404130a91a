// Sizes Glsl/tiledProduct.glsl for a product and a device.
#include "Glsl.h"
#include "Kernels.h"
#include "ProductFunctions.h"

namespace qc::vulkan {
namespace {

constexpr int64_t stepLength = 16;
constexpr int64_t subgroupSize = 32;
constexpr int64_t matrixSize = 16;

struct Tiling {
  int64_t rows, columns; ///< Of a workgroup.
  /// Of a subgroup with matrices, and otherwise of an invocation.
  int64_t tileRows, tileColumns;
  int64_t steps;
  /// With fewer, a smaller tiling or the direct product keeps more of the device busy.
  int64_t leastGroups;
};

/// The largest first.
constexpr std::array<Tiling, 3> withMatrices = {{
    {128, 128, 64, 64, 4, 256},
    {64, 64, 32, 32, 4, 192},
    {32, 32, 16, 16, 8, 96},
}};
constexpr std::array<Tiling, 3> withDots = {{
    {128, 128, 8, 8, 4, 256},
    {64, 64, 8, 4, 4, 256},
    {64, 32, 4, 4, 4, 512},
}};

class TiledProduct {
public:
  /// A second plane takes the place of half the lines, while a tile still has whole matrices.
  TiledProduct(const DeviceClass &device, const Product &product, const Tiling &tiling)
      : device_(device), product_(product), tiling_(tiling), hasMatrices_(device.has(HasMatrices)) {
    auto makeRoom = [&](int64_t &block, int64_t &tile, int planes) {
      if (tile / planes >= (hasMatrices_ ? matrixSize : 4)) {
        block /= planes;
        tile /= planes;
      }
    };
    makeRoom(tiling_.rows, tiling_.tileRows, product.input.planes);
    makeRoom(tiling_.columns, tiling_.tileColumns, product.weights.planes);
    while (tiling_.steps * stepLength >= 2 * product.depth.bounds().highest &&
           std::min(tiling_.rows, tiling_.columns) * tiling_.steps >= 2 * threads() &&
           tiling_.steps > 2)
      tiling_.steps /= 2;
  }

  bool suits(const Extents &sizes) const {
    int64_t groups =
        sizes[0] * ceilDiv(sizes[1], tiling_.rows) * ceilDiv(sizes[2], tiling_.columns);
    bool isMostlyFull = 3 * product(sizes) >= 2 * groups * tiling_.rows * tiling_.columns;
    int64_t lines =
        product_.input.planes * tiling_.rows + product_.weights.planes * tiling_.columns;
    int64_t sharedBytes = std::max(lines * (tiling_.steps + 1), epilogueQuads()) * stepLength +
                          (tiling_.rows + tiling_.columns) * sizeOf(ElemKind::Int32);
    return groups >= tiling_.leastGroups && isMostlyFull &&
           sharedBytes <= device_.abilities.sharedBytes && threads() <= device_.abilities.threads &&
           std::min(tiling_.rows, tiling_.columns) * tiling_.steps >= threads();
  }

  Dim hasEnoughGroups() const {
    Dim groups = product_.groups * ceilDiv(product_.rows, tiling_.rows) *
                 ceilDiv(product_.columns, tiling_.columns);
    return min(floorDiv(groups, tiling_.leastGroups), 1);
  }

  Launch write(Shader &shader) const {
    if (hasMatrices_)
      shader.include(Shader::Matrices);
    Dim steps = ceilDiv(product_.depth, stepLength);
    shader.define("HAS_MATRICES", hasMatrices_);
    shader.define("BLOCK_ROWS", tiling_.rows);
    shader.define("BLOCK_COLUMNS", tiling_.columns);
    shader.define("TILE_ROWS", tiling_.tileRows);
    shader.define("TILE_COLUMNS", tiling_.tileColumns);
    shader.define("DEPTH", tiling_.steps);
    shader.define("HAS_TAIL", !steps.isConstant() || steps.value() % tiling_.steps != 0);
    shader.define("TERMS", product(product_.taps) * product_.channels);
    shader.define("WEIGHTS_ARE_PACKED", product_.areWeightsPacked);
    shader.define("EPILOGUE_QUADS", epilogueQuads());
    Dim groups = writeProductFunctions(shader, product_,
                                       {tiling_.rows, tiling_.columns, threads(), stepLength, 4});
    shader << glsl::tiledProduct;
    return {groups, 1,
            concat("product, ", tiling_.rows, "x", tiling_.columns, " blocks of ",
                   hasMatrices_ ? "cooperative matrices" : "dot products")};
  }

private:
  int64_t tileCount() const {
    return tiling_.rows / tiling_.tileRows * (tiling_.columns / tiling_.tileColumns);
  }
  int64_t threads() const { return tileCount() * (hasMatrices_ ? subgroupSize : 1); }

  /// The shared memory that finishSums() takes.
  int64_t epilogueQuads() const {
    int64_t ofPair = hasMatrices_ ? tileCount() * matrixSize * (tiling_.tileColumns / 4 + 2)
                                  : tiling_.rows / tiling_.tileRows * tiling_.columns / 4;
    return product_.input.planes * product_.weights.planes * ofPair;
  }

  const DeviceClass &device_;
  const Product &product_;
  Tiling tiling_;
  bool hasMatrices_;
};

} // namespace

std::vector<ProductChoice> tiledChoices(const DeviceClass &device, const Product &product) {
  std::vector<ProductChoice> choices;
  if (device.has(IsProcessor) || product.isFloat() || product.blockSize > 0 ||
      product.weights.planes > 2)
    return choices;
  Shape sizes = {product.groups, product.rows, product.columns};
  for (const Tiling &tiling : device.has(HasMatrices) ? withMatrices : withDots) {
    TiledProduct tiled(device, product, tiling);
    auto write = [tiled](Shader &shader) { return tiled.write(shader); };
    if (tiled.suits(typicalExtents(sizes))) {
      choices.push_back({write});
      break;
    }
    if (tiled.suits(capacityOf(sizes)))
      choices.push_back({write, tiled.hasEnoughGroups()});
  }
  return choices;
}

} // namespace qc::vulkan
