// Merges the splits. Each 8 output elements go to MERGE_LANES threads of a wave, which share the splits among them.
// The whole kernel is a chain of latencies, so the number of splits is a constant, and all loads are in flight at once.

#define MERGE_WIDTH (32 / MERGE_LANES)
#define MERGE_EACH ((SPLITS + MERGE_LANES - 1) / MERGE_LANES)
#define MERGE_LOADS (MERGE_EACH < MOST_MERGE_LOADS ? MERGE_EACH : MOST_MERGE_LOADS)  // in flight in each thread
#define OCTETS (VALUE_SIZE / 8)

KERNEL(MERGE_THREADS) attention_merge(GLOBAL const u16* workspace, GLOBAL const float* sinks, GLOBAL uint4* out, int rows,
                                   float out_scale) {
  EXCHANGE_ROOM(MERGE_THREADS);
  const u32 thread = GROUP_X * MERGE_THREADS + THREAD, lane = thread % 32 / MERGE_WIDTH;
  const u32 octet = thread / 32 * MERGE_WIDTH + thread % MERGE_WIDTH, row = min(octet / OCTETS, (u32)rows - 1);
  GLOBAL const uint4* partials = (GLOBAL const uint4*)workspace + ((u64)row * SPLITS + lane) * OCTETS + octet % OCTETS;
  GLOBAL const float* logs = (GLOBAL const float*)(workspace + (u64)rows * SPLITS * VALUE_SIZE) + row * SPLITS + lane;
  float top = SINKS ? fmaxf(sinks[row % HEADS] * LOG2_E, LOWEST) : LOWEST, total = lane == 0 && top > LOWEST;
  float sums[8] = {0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f};
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();

  for (int first = 0; first < SPLITS; first += MERGE_LOADS * MERGE_LANES) {
    uint4 x[MERGE_LOADS];
    float weight[MERGE_LOADS], raised = top;
    UNROLL for (int i = 0; i < MERGE_LOADS; i++) {
      const int split = first + i * MERGE_LANES;
      x[i].x = x[i].y = x[i].z = x[i].w = 0;
      if (split + (int)lane < SPLITS) x[i] = load_words_now(partials + split * OCTETS);
    }
    UNROLL for (int i = 0; i < MERGE_LOADS; i++) {
      const int split = first + i * MERGE_LANES;
      weight[i] = HIDDEN;
      if (split + (int)lane < SPLITS) weight[i] = float_from_bits(load_word_now(logs + split));
    }
    UNROLL for (int i = 0; i < MERGE_LOADS; i++) raised = fmaxf(raised, weight[i]);
    UNROLL for (int step = MERGE_WIDTH; step < 32; step *= 2) raised = fmaxf(raised, EXCHANGE(raised, step));
    const float shrink = fast_exp2(top - raised);
    top = raised, total *= shrink;
    UNROLL for (int e = 0; e < 8; e++) sums[e] *= shrink;
    UNROLL for (int i = 0; i < MERGE_LOADS; i++) {
      const float w = fast_exp2(weight[i] - top);
      total += w;
      add_partial(sums, x[i], w);
    }
  }
  UNROLL for (int step = MERGE_WIDTH; step < 32; step *= 2) {
    total += EXCHANGE(total, step);
    UNROLL for (int e = 0; e < 8; e++) sums[e] += EXCHANGE(sums[e], step);
  }
  if (lane == 0 && octet / OCTETS < rows) {
    const float scale = total > 0.f ? 2.f * out_scale * fast_reciprocal(total) : 0.f;
    u32 words[2 * IO_BYTES];
    UNROLL for (int i = 0; i < 2 * IO_BYTES; i++) {
      if (IO_TYPE == F32) words[i] = bits_from_float(sums[i] * scale);
      else words[i] = to_half(IO_TYPE, sums[2 * i] * scale) | (u32)to_half(IO_TYPE, sums[2 * i + 1] * scale) << 16;
    }
    UNROLL for (int h = 0; h < IO_BYTES / 2; h++) {
      uint4 result;
      result.x = words[4 * h], result.y = words[4 * h + 1], result.z = words[4 * h + 2], result.w = words[4 * h + 3];
      out[(u64)octet * (IO_BYTES / 2) + h] = result;
    }
  }
}
