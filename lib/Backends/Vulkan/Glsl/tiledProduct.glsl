// A product of integers through shared memory. A workgroup makes BLOCK_ROWS by BLOCK_COLUMNS results,
// and takes DEPTH steps of 16 bytes at a time. It fetches the next steps into registers while it
// multiplies the present ones, with cooperative matrices or with dot products.
//
// Planes and offsets are as in directProduct.glsl. Each plane has lines of its own here, and each
// pair of planes its own sums.

// An odd pitch spreads a step's lines over the banks.
const int PITCH = DEPTH + 1;
const int INPUT_LINES = INPUT_PLANES * BLOCK_ROWS;
const int LINES = INPUT_LINES + WEIGHT_PLANES * BLOCK_COLUMNS;
const int PAIRS = INPUT_PLANES * WEIGHT_PLANES;
const int INPUT_LOADS = BLOCK_ROWS * DEPTH / THREADS;
const int WEIGHT_LOADS = BLOCK_COLUMNS * DEPTH / THREADS;
const bool HAS_OFFSETS = INPUT_OFFSET != 0 || WEIGHT_OFFSET != 0;
shared uvec4 staged[max(LINES * PITCH, EPILOGUE_QUADS)];
shared int lineSums[HAS_OFFSETS ? BLOCK_ROWS + BLOCK_COLUMNS : 1];

int firstRow, firstColumn, group;
int inputPlaces[INPUT_LOADS][INPUT_PLACES];
int weightPlaces[WEIGHT_LOADS][WEIGHT_PLACES];
uint nextInputs[INPUT_LOADS][4 * INPUT_PLANES];
uint nextWeights[WEIGHT_LOADS][4 * WEIGHT_PLANES];
int inputSums[INPUT_LOADS];
int weightSums[WEIGHT_LOADS];

// The line and the step of an invocation's i-th load. Neighbours read neighbouring memory, which
// runs along the depth but for packed weights.
ivec2 loadOf(int i, int run) {
  int line = quotient(threadIndex(), run * DEPTH) * run + remainder(threadIndex(), run);
  return ivec2(line + i * (THREADS / DEPTH), remainder(quotient(threadIndex(), run), DEPTH));
}
#define inputLoad(i) loadOf(i, 1)
#define weightLoad(i) loadOf(i, WEIGHTS_ARE_PACKED != 0 ? 8 : 1)

int clampedStep(int step) { return HAS_TAIL != 0 ? min(step, STEPS - 1) : step; }

void fetch(int first) {
  [[unroll]] for (int i = 0; i < INPUT_LOADS; ++i)
    loadInput(inputPlaces[i], clampedStep(first + inputLoad(i).y), nextInputs[i]);
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i)
    loadWeights(weightPlaces[i], clampedStep(first + weightLoad(i).y), nextWeights[i]);
}

uvec4 maskOf(int step) {
  uint masks[4];
  loadMasks(step, masks);
  return HAS_TAIL != 0 && step >= STEPS ? uvec4(0) : uvec4(masks[0], masks[1], masks[2], masks[3]);
}

// Returns the sum of its bytes.
int stageQuad(int line, int step, uvec4 quad) {
  staged[line * PITCH + step] = quad;
  return dotBytes(quad.x, 0x01010101u) + dotBytes(quad.y, 0x01010101u) +
         dotBytes(quad.z, 0x01010101u) + dotBytes(quad.w, 0x01010101u);
}

#define planeOf(words, p) uvec4(words[4 * p], words[4 * p + 1], words[4 * p + 2], words[4 * p + 3])

// Where the weights are zero, the input may be anything unless it is summed.
void stage(int first) {
  [[unroll]] for (int i = 0; i < INPUT_LOADS; ++i) {
    ivec2 load = inputLoad(i);
    uvec4 mask = WEIGHT_OFFSET != 0 ? maskOf(first + load.y) : uvec4(~0u);
    [[unroll]] for (int p = 0; p < INPUT_PLANES; ++p)
      inputSums[i] +=
          stageQuad(p * BLOCK_ROWS + load.x, load.y, planeOf(nextInputs[i], p) & mask) << 8 * p;
  }
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i) {
    ivec2 load = weightLoad(i);
    uvec4 mask = maskOf(first + load.y);
    [[unroll]] for (int q = 0; q < WEIGHT_PLANES; ++q)
      weightSums[i] += stageQuad(INPUT_LINES + q * BLOCK_COLUMNS + load.x, load.y,
                                 planeOf(nextWeights[i], q) & mask) << 8 * q;
  }
}

// Four neighbouring columns. The sums of each pair of planes lie `distance` after the one before.
void finishQuad(int row, int column, int place, int distance) {
  uvec4 quads[PAIRS];
  [[unroll]] for (int pair = 0; pair < PAIRS; ++pair)
    quads[pair] = staged[place + pair * distance];
  [[dont_unroll]] for (int at = 0; at < 4; at += WIDTH) {
    RESULT sums[WIDTH];
    [[unroll]] for (int i = 0; i < WIDTH; ++i) {
      sums[i] = RESULT(TERMS) * RESULT(INPUT_OFFSET) * RESULT(WEIGHT_OFFSET);
#if WEIGHT_OFFSET != 0
      sums[i] -= RESULT(lineSums[row]) * RESULT(WEIGHT_OFFSET);
#endif
#if INPUT_OFFSET != 0
      sums[i] -= RESULT(lineSums[BLOCK_ROWS + column + at + i]) * RESULT(INPUT_OFFSET);
#endif
      [[unroll]] for (int pair = 0; pair < PAIRS; ++pair)
        sums[i] += RESULT(int(quads[pair][i])) << 8 * (pair / WEIGHT_PLANES + pair % WEIGHT_PLANES);
    }
    [[unroll]] for (int pair = 0; pair < PAIRS; ++pair)
      quads[pair] = quads[pair].yzwx;
    if (firstRow + row < ROWS && firstColumn + column + at < COLUMNS)
      finish(firstRow + row, group, quotient(firstColumn + column + at, WIDTH), sums);
  }
}

// The staged line of a tile's i-th row or column of sums. The planes of a result are neighbours.
#define inputLine(i, spacing) \
  (ownRow() + (i) / INPUT_PLANES * (spacing) + (i) % INPUT_PLANES * BLOCK_ROWS)
#define weightLine(j, spacing) \
  (INPUT_LINES + ownColumn() + (j) / WEIGHT_PLANES * (spacing) + (j) % WEIGHT_PLANES * BLOCK_COLUMNS)

const int ACROSS = BLOCK_COLUMNS / TILE_COLUMNS;

#if HAS_MATRICES

// Each subgroup has a tile, in matrices of 16 by 16.
const int HIGH = INPUT_PLANES * TILE_ROWS / 16;
const int WIDE = WEIGHT_PLANES * TILE_COLUMNS / 16;
icoopmatNV<32, gl_ScopeSubgroup, 16, 16> sums[HIGH][WIDE];

int ownRow() { return quotient(int(gl_SubgroupID), ACROSS) * TILE_ROWS; }
int ownColumn() { return remainder(int(gl_SubgroupID), ACROSS) * TILE_COLUMNS; }

void clearSums() {
  [[unroll]] for (int i = 0; i < HIGH * WIDE; ++i)
    sums[i / WIDE][i % WIDE] = icoopmatNV<32, gl_ScopeSubgroup, 16, 16>(0);
}

void multiply() {
  [[unroll]] for (int step = 0; step < DEPTH; step += 2) {
    icoopmatNV<8, gl_ScopeSubgroup, 16, 32> a[HIGH];
    [[unroll]] for (int i = 0; i < HIGH; ++i)
      coopMatLoadNV(a[i], staged, inputLine(i, 16) * PITCH + step, PITCH, false);
    [[unroll]] for (int j = 0; j < WIDE; ++j) {
      icoopmatNV<8, gl_ScopeSubgroup, 32, 16> b;
      coopMatLoadNV(b, staged, weightLine(j, 16) * PITCH + step, PITCH, true);
      [[unroll]] for (int i = 0; i < HIGH; ++i)
        sums[i][j] = coopMatMulAddNV(a[i], b, sums[i][j]);
    }
  }
}

// Only memory says which element of a matrix is which, so 16 rows at a time go through it.
void finishSums() {
  const int QUADS = TILE_COLUMNS / 4;
  const int DISTANCE = 16 * (QUADS + 2);
  int start = int(gl_SubgroupID) * PAIRS * DISTANCE;
  [[unroll]] for (int i = 0; i < TILE_ROWS / 16; ++i) {
    [[unroll]] for (int p = 0; p < INPUT_PLANES; ++p)
      [[unroll]] for (int j = 0; j < WIDE; ++j)
        coopMatStoreNV(sums[i * INPUT_PLANES + p][j], staged,
                       start + (p * WEIGHT_PLANES + j % WEIGHT_PLANES) * DISTANCE + j / WEIGHT_PLANES * 4,
                       QUADS + 2, false);
    subgroupBarrier();
    [[dont_unroll]] for (int at = int(gl_SubgroupInvocationID); at < 16 * QUADS; at += 32) {
      int row = quotient(at, QUADS);
      int quad = remainder(at, QUADS);
      finishQuad(ownRow() + 16 * i + row, ownColumn() + 4 * quad, start + row * (QUADS + 2) + quad,
                 DISTANCE);
    }
    subgroupBarrier();
  }
}

#else

// Each invocation has a tile of lines that lie apart, so that neighbours read different banks.
const int DOWN = BLOCK_ROWS / TILE_ROWS;
const int HIGH = INPUT_PLANES * TILE_ROWS;
const int WIDE = WEIGHT_PLANES * TILE_COLUMNS;
int sums[HIGH][WIDE];

int ownRow() { return quotient(threadIndex(), ACROSS); }
int ownColumn() { return remainder(threadIndex(), ACROSS); }

void clearSums() {
  [[unroll]] for (int i = 0; i < HIGH * WIDE; ++i)
    sums[i / WIDE][i % WIDE] = 0;
}

void multiply() {
  for (int step = 0; step < DEPTH; ++step) {
    uvec4 a[HIGH];
    [[unroll]] for (int i = 0; i < HIGH; ++i)
      a[i] = staged[inputLine(i, DOWN) * PITCH + step];
    [[unroll]] for (int j = 0; j < WIDE; ++j) {
      uvec4 b = staged[weightLine(j, ACROSS) * PITCH + step];
      [[unroll]] for (int i = 0; i < HIGH; ++i)
        [[unroll]] for (int word = 0; word < 4; ++word)
          sums[i][j] += dotBytes(a[i][word], b[word]);
    }
  }
}

// DOWN rows at a time go through memory, which brings neighbouring columns together.
void finishSums() {
  const int QUADS = BLOCK_COLUMNS / 4;
  const int DISTANCE = DOWN * QUADS;
  [[dont_unroll]] for (int i = 0; i < TILE_ROWS; ++i) {
    [[unroll]] for (int j = 0; j < WIDE; ++j) {
      int column = ownColumn() + j / WEIGHT_PLANES * ACROSS;
      int place = j % WEIGHT_PLANES * DISTANCE + ownRow() * QUADS + (column >> 2);
      [[unroll]] for (int p = 0; p < INPUT_PLANES; ++p)
        staged[place + p * WEIGHT_PLANES * DISTANCE][column & 3] = uint(sums[p][j]);
      [[unroll]] for (int below = INPUT_PLANES; below < HIGH; ++below)
        sums[below - INPUT_PLANES][j] = sums[below][j];
    }
    barrier();
    [[dont_unroll]] for (int at = threadIndex(); at < DISTANCE; at += THREADS)
      finishQuad(DOWN * i + quotient(at, QUADS), 4 * remainder(at, QUADS), at, DISTANCE);
    barrier();
  }
}

#endif

void gatherLineSums() {
  for (int line = threadIndex(); line < BLOCK_ROWS + BLOCK_COLUMNS; line += THREADS)
    lineSums[line] = 0;
  barrier();
  [[unroll]] for (int i = 0; i < INPUT_LOADS && WEIGHT_OFFSET != 0; ++i)
    atomicAdd(lineSums[inputLoad(i).x], inputSums[i]);
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS && INPUT_OFFSET != 0; ++i)
    atomicAdd(lineSums[BLOCK_ROWS + weightLoad(i).x], weightSums[i]);
  barrier();
}

void main() {
  int block = groupIndex();
  firstColumn = remainder(block, COLUMN_BLOCKS) * BLOCK_COLUMNS;
  block = quotient(block, COLUMN_BLOCKS);
  firstRow = remainder(block, ROW_BLOCKS) * BLOCK_ROWS;
  group = quotient(block, ROW_BLOCKS);
  [[unroll]] for (int i = 0; i < INPUT_LOADS; ++i) {
    locateInput(min(firstRow + inputLoad(i).x, ROWS - 1), group, inputPlaces[i]);
    inputSums[i] = 0;
  }
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i) {
    locateWeights(min(firstColumn + weightLoad(i).x, COLUMNS - 1), group, weightPlaces[i]);
    weightSums[i] = 0;
  }

  clearSums();
  if (STEPS > 0)
    fetch(0);
  [[dont_unroll]] for (int step = 0; step < STEPS; step += DEPTH) {
    stage(step);
    barrier();
    if (step + DEPTH < STEPS)
      fetch(step + DEPTH);
    multiply();
    barrier();
  }
#if INPUT_OFFSET != 0 || WEIGHT_OFFSET != 0
  gatherLineSums();
#endif
  finishSums();
}
