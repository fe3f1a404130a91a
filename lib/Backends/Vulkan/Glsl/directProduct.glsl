// A product in which each invocation reads its own operands, for a tile of TILE_ROWS by TILE_COLUMNS
// results. Where there are few tiles, PARTS invocations share the steps of one.
//
// A step is WORDS words of each operand: floats, or four signed bytes. A wider integer is several
// planes of bytes, each worth 256 times the one before, so with a and b for what the planes stand for
//   sum((a - za) * (b - zb)) = sum(a * b) - zb * sum(a) - za * sum(b) + count * za * zb.
// All of it may wrap, since the whole fits. With constant weights, finish() has the terms of za.

const int SLOTS = ROW_SLOTS * COLUMN_SLOTS;
const int TILE = TILE_ROWS * TILE_COLUMNS;
const int SCALES = INPUT_PLANES + WEIGHT_PLANES - 1;
const uint ONES = 0x01010101u;

int inputPlaces[TILE_ROWS][INPUT_PLACES];
int weightPlaces[TILE_COLUMNS][WEIGHT_PLACES];

void sumSteps(int first, int end, int stride, out SUM sums[TILE]) {
  PARTIAL products[SCALES][TILE];
  int inputSums[INPUT_PLANES][TILE_ROWS];
  int weightSums[WEIGHT_PLANES][TILE_COLUMNS];
  int count = 0;
  [[unroll]] for (int i = 0; i < SCALES * TILE; ++i)
    products[i / TILE][i % TILE] = PARTIAL(0);
  [[unroll]] for (int i = 0; i < INPUT_PLANES * TILE_ROWS; ++i)
    inputSums[i / TILE_ROWS][i % TILE_ROWS] = 0;
  [[unroll]] for (int i = 0; i < WEIGHT_PLANES * TILE_COLUMNS; ++i)
    weightSums[i / TILE_COLUMNS][i % TILE_COLUMNS] = 0;

  for (int step = first; step < end; step += stride) {
    uint masks[WORDS];
    uint inputs[TILE_ROWS][INPUT_PLANES * WORDS];
    uint weights[TILE_COLUMNS][WEIGHT_PLANES * WORDS];
    loadMasks(step, masks);
    [[unroll]] for (int row = 0; row < TILE_ROWS; ++row)
      loadInput(inputPlaces[row], step, inputs[row]);
    [[unroll]] for (int column = 0; column < TILE_COLUMNS; ++column)
      loadWeights(weightPlaces[column], step, weights[column]);
    [[unroll]] for (int word = 0; word < WORDS; ++word) {
      count += bitCount(masks[word] & ONES);
      [[unroll]] for (int p = 0; p < INPUT_PLANES; ++p)
        [[unroll]] for (int row = 0; row < TILE_ROWS; ++row) {
          uint a = inputs[row][p * WORDS + word] & masks[word];
#if WEIGHT_OFFSET != 0
          inputSums[p][row] += dotBytes(a, ONES);
#endif
          [[unroll]] for (int q = 0; q < WEIGHT_PLANES; ++q)
            [[unroll]] for (int column = 0; column < TILE_COLUMNS; ++column)
              products[p + q][row * TILE_COLUMNS + column] =
                  multiplyAdd(products[p + q][row * TILE_COLUMNS + column], a,
                              weights[column][q * WORDS + word] & masks[word]);
        }
#if INPUT_OFFSET != 0
      [[unroll]] for (int q = 0; q < WEIGHT_PLANES; ++q)
        [[unroll]] for (int column = 0; column < TILE_COLUMNS; ++column)
          weightSums[q][column] += dotBytes(weights[column][q * WORDS + word] & masks[word], ONES);
#endif
    }
  }

  [[unroll]] for (int i = 0; i < TILE; ++i) {
    sums[i] = SUM(products[0][i]);
#if !IS_FLOAT
    [[unroll]] for (int p = 1; p < SCALES; ++p)
      sums[i] += SUM(products[p][i]) << 8 * p;
    [[unroll]] for (int p = 0; p < INPUT_PLANES; ++p)
      sums[i] -= (SUM(inputSums[p][i / TILE_COLUMNS]) << 8 * p) * SUM(WEIGHT_OFFSET);
    [[unroll]] for (int q = 0; q < WEIGHT_PLANES; ++q)
      sums[i] -= (SUM(weightSums[q][i % TILE_COLUMNS]) << 8 * q) * SUM(INPUT_OFFSET);
    sums[i] += SUM(count) * SUM(INPUT_OFFSET) * SUM(WEIGHT_OFFSET);
#endif
  }
}

shared RESULT parts[PARTS > 1 ? THREADS * TILE : 1];

void main() {
  int block = groupIndex();
  int firstColumn = remainder(block, COLUMN_BLOCKS) * COLUMN_SLOTS * TILE_COLUMNS;
  block = quotient(block, COLUMN_BLOCKS);
  int firstRow = remainder(block, ROW_BLOCKS) * ROW_SLOTS * TILE_ROWS;
  int group = quotient(block, ROW_BLOCKS);
  int slot = remainder(threadIndex(), SLOTS);
  int part = quotient(threadIndex(), SLOTS);
  int ownRow = quotient(slot, COLUMN_SLOTS) * TILE_ROWS;
  int ownColumn = remainder(slot, COLUMN_SLOTS) * TILE_COLUMNS;
  [[unroll]] for (int i = 0; i < TILE_ROWS; ++i)
    locateInput(min(firstRow + ownRow + i, ROWS - 1), group, inputPlaces[i]);
  [[unroll]] for (int i = 0; i < TILE_COLUMNS; ++i)
    locateWeights(min(firstColumn + ownColumn + i, COLUMNS - 1), group, weightPlaces[i]);

  RESULT results[TILE];
#if BLOCK_STEPS > 0
  [[unroll]] for (int i = 0; i < TILE; ++i)
    results[i] = 0;
  // Each part sums a block of the weights. The first then adds them all, in order.
  const int BLOCKS = (STEPS + BLOCK_STEPS - 1) / BLOCK_STEPS;
  for (int first = 0; first < BLOCKS; first += PARTS) {
    int own = min(first + part, BLOCKS - 1);
    SUM sums[TILE];
    sumSteps(own * BLOCK_STEPS, min((own + 1) * BLOCK_STEPS, STEPS), 1, sums);
    [[unroll]] for (int i = 0; i < TILE; ++i) {
      float scaled = scaleBlock(sums[i], min(firstColumn + ownColumn + i % TILE_COLUMNS, COLUMNS - 1), own);
      if (PARTS > 1)
        parts[i * THREADS + threadIndex()] = scaled;
      else
        results[i] = addBlock(results[i], scaled);
    }
#if PARTS > 1
    barrier();
    for (int other = 0; other < min(PARTS, BLOCKS - first) && part == 0; ++other)
      [[unroll]] for (int i = 0; i < TILE; ++i)
        results[i] = addBlock(results[i], parts[i * THREADS + other * SLOTS + slot]);
    barrier();
#endif
  }
#else
  bool isInside = firstRow + ownRow < ROWS && firstColumn + ownColumn < COLUMNS;
  sumSteps(part, isInside ? STEPS : 0, PARTS, results);
#endif

  RESULT finished[WIDTH];
#if PARTS > 1 && BLOCK_STEPS == 0
  const int SPAN = COLUMN_SLOTS * TILE_COLUMNS;
  [[unroll]] for (int i = 0; i < TILE; ++i)
    parts[part * SLOTS * TILE + (ownRow + i / TILE_COLUMNS) * SPAN + ownColumn + i % TILE_COLUMNS] =
        results[i];
  barrier();
  [[dont_unroll]] for (int at = threadIndex() * WIDTH; at < SLOTS * TILE; at += THREADS * WIDTH) {
    [[unroll]] for (int i = 0; i < WIDTH; ++i) {
      finished[i] = parts[at + i];
      for (int other = 1; other < PARTS; ++other)
        finished[i] += parts[other * SLOTS * TILE + at + i];
    }
    int row = firstRow + quotient(at, SPAN);
    int column = firstColumn + remainder(at, SPAN);
    if (row < ROWS && column < COLUMNS)
      finish(row, group, quotient(column, WIDTH), finished);
  }
#else
  // Moving the results down keeps them in registers, with one copy of the epilogue.
  [[dont_unroll]] for (int at = 0; at < TILE && part == 0; at += WIDTH) {
    [[unroll]] for (int i = 0; i < WIDTH; ++i)
      finished[i] = results[i];
    [[unroll]] for (int i = WIDTH; i < TILE; ++i)
      results[i - WIDTH] = results[i];
    int row = firstRow + ownRow + quotient(at, TILE_COLUMNS);
    int column = firstColumn + ownColumn + remainder(at, TILE_COLUMNS);
    if (row < ROWS && column < COLUMNS)
      finish(row, group, quotient(column, WIDTH), finished);
  }
#endif
}
