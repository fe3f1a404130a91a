// A reduction. LANES * SEGMENTS invocations share each of a group's SLOTS points. A lane takes every
// LANES-th term of the last axis, and a segment a stretch of the lane's TRIPS. Both are folded in the
// order that the kernel form defines. Each point is WIDTH neighbouring ones. As a stage of a chain
// it has one point, in the workgroup's row.

const int SHARERS = LANES * SEGMENTS;
shared TERM partials[SHARERS > 1 ? THREADS * WIDTH : 1];

int placeOf(int slot, int sharer, int i) {
  return i * THREADS + (POINTS_ARE_ADJACENT != 0 ? sharer * SLOTS + slot : slot * SHARERS + sharer);
}

void main() {
  int thread = threadIndex();
  int slot = POINTS_ARE_ADJACENT != 0 ? remainder(thread, SLOTS) : quotient(thread, SHARERS);
  int sharer = POINTS_ARE_ADJACENT != 0 ? quotient(thread, SLOTS) : remainder(thread, SHARERS);
  int point = IS_STAGE != 0 ? slot : groupIndex() * SLOTS + slot;
  int lane = remainder(sharer, LANES);
  int first = quotient(sharer, LANES) * SEGMENT_TRIPS;
  int end = point < POINTS ? min(first + SEGMENT_TRIPS, TRIPS) : 0;

  TERM sums[WIDTH];
  [[unroll]] for (int i = 0; i < WIDTH; ++i)
    sums[i] = identity();
#if HAS_ROUNDS
  int carrier = groupIndex() * THREADS + thread;
  first += int(arguments.round) * ROUND_TRIPS;
  end = min(end, first + ROUND_TRIPS);
  if (arguments.round > 0)
    takeOver(carrier, sums);
#endif
  bool hasMetTiny = arguments.round > 0;
  // A batch of terms is loaded before any is combined, so that the loads wait together.
  for (int start = first; start < end; start += BATCH) {
    TERM terms[BATCH][WIDTH];
    bool isReal[BATCH];
    [[unroll]] for (int j = 0; j < BATCH; ++j) {
      int trip = min(start + j, end - 1);
      int last = (HAS_ONE_ROW != 0 ? trip : remainder(trip, ROW_TRIPS)) * LANES + lane;
      isReal[j] = start + j < end && last < ROW_LENGTH;
      loadTerms(point, HAS_ONE_ROW != 0 ? 0 : quotient(trip, ROW_TRIPS), min(last, ROW_LENGTH - 1),
                terms[j]);
    }
#if GUARDS_SUMS && BATCH > 1
    // Until a tiny term comes, each addition need not wait for a test of the one before.
    [[unroll]] for (int j = 0; j < BATCH * WIDTH; ++j)
      hasMetTiny = any(bvec2(hasMetTiny, isTiny(magnitudeOf(terms[j / WIDTH][j % WIDTH]))));
    [[dont_flatten]] if (!hasMetTiny) {
      [[unroll]] for (int j = 0; j < BATCH * WIDTH; ++j) {
        precise float sum = sums[j % WIDTH] + (isReal[j / WIDTH] ? terms[j / WIDTH][j % WIDTH] : 0);
        sums[j % WIDTH] = sum;
      }
      continue;
    }
#endif
    [[unroll]] for (int j = 0; j < BATCH; ++j)
      [[unroll]] for (int i = 0; i < WIDTH; ++i)
        sums[i] = combine(sums[i], isReal[j] ? terms[j][i] : identity());
  }
#if HAS_ROUNDS
  if (int(arguments.round) + 1 < ROUNDS) {
    handOver(carrier, sums);
    return;
  }
#endif

#if LANES * SEGMENTS > 1
  [[unroll]] for (int i = 0; i < WIDTH; ++i)
    partials[placeOf(slot, sharer, i)] = sums[i];
  barrier();
#endif
#if SEGMENTS > 1
  if (sharer < LANES)
    [[unroll]] for (int i = 0; i < WIDTH; ++i) {
      for (int segment = 1; segment < SEGMENTS; ++segment)
        sums[i] = combine(sums[i], partials[placeOf(slot, segment * LANES + lane, i)]);
      partials[placeOf(slot, lane, i)] = sums[i];
    }
  barrier();
#endif
  if (sharer != 0 || point >= POINTS)
    return;
#if LANES > 1
  [[unroll]] for (int i = 0; i < WIDTH; ++i) {
    TERM lanes[LANES];
    [[unroll]] for (int j = 0; j < LANES; ++j)
      lanes[j] = partials[placeOf(slot, j, i)];
    [[unroll]] for (int j = LANES - 1; j > 0; --j)
      lanes[j - (1 << findMSB(j))] = combine(lanes[j - (1 << findMSB(j))], lanes[j]);
    sums[i] = lanes[0];
  }
#endif
  finish(point, sums);
}
