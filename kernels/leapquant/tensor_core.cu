// The same products on NVIDIA's tensor cores, from Ampere on. In f32 three tokens take twice as long as their blob's bytes.
// An mma does not mind the order of a row's elements, so the registers go in as they were loaded.

#if ON_TENSOR_CORES

#define MMA(form, kind, c, a0, a1, a2, a3, b0, b1)                                      \
  asm("mma.sync.aligned." form " {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
      : "+" kind(c[0]), "+" kind(c[1]), "+" kind(c[2]), "+" kind(c[3])                  \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#define LANE_ROW (THREAD % 32 / 4)
#define LANE_PART (THREAD % 4)

// The vectors are f16 here, which holds a bf16 whole unless it is too small to count beside the norm's epsilon.
DEVICE uint4* halves_of(StepRoom* room, int x) { return (uint4*)room->tokens.vectors[min(x, VECTORS - 1)]; }
DEVICE void share_vector(StepRoom* room, int x, float element) { ((u16*)halves_of(room, x))[THREAD] = saturated(element); }

// Z stays int8. Each scaled vector becomes 16-bit integers, whose high and low bytes take an mma each.
DEVICE void multiply_residual(float*, StepRoom* room, const Share* share, float* products) {
  UNROLL for (int first = 0; first < VECTORS; first += 8) {
    float y[8][4], peak = 1e-30f;
    UNROLL for (int i = 0; i < 8; i++) {
      spread(scaled_four(room, min(first + LANE_ROW, VECTORS - 1), i), y[i]);
      UNROLL for (int e = 0; e < 4; e++) peak = fmaxf(peak, fabsf(y[i][e]));
    }
    peak = fmaxf(peak, EXCHANGE(peak, 1)), peak = fmaxf(peak, EXCHANGE(peak, 2));
    const float steps = 32766.f * fast_reciprocal(peak);
    int high[2][4] = {}, low[2][4] = {};
    UNROLL for (int i = 0; i < 8; i += 2) {
      u32 highs[2], lows[2];
      UNROLL for (int j = 0; j < 2; j++) {
        auto whole = [&](int e) { return bits_from_float(fmaf(y[i + j][e], steps, ROUNDER)); };
        const u32 front = __byte_perm(whole(0), whole(1), 0x5140), back = __byte_perm(whole(2), whole(3), 0x5140);
        lows[j] = __byte_perm(front, back, 0x5410), highs[j] = __byte_perm(front, back, 0x7632);
      }
      UNROLL for (int m = 0; m < 2; m++) {
        auto z = [&](int r, int j) { return residual_word(share, 2 * m + r, i + j); };
        MMA("m16n8k32.row.col.s32.s8.s8.s32", "r", high[m], z(0, 0), z(1, 0), z(0, 1), z(1, 1), highs[0], highs[1]);
        MMA("m16n8k32.row.col.s32.s8.u8.s32", "r", low[m], z(0, 0), z(1, 0), z(0, 1), z(1, 1), lows[0], lows[1]);
      }
    }
    // A lane has four rows of two vectors, and needs one row of all.
    UNROLL for (int j = 0; j < 2; j++) {
      const float step = __shfl_sync(0xffffffffu, peak, 8 * LANE_PART + 4 * j) * (1.f / 32766);
      float x[4];
      UNROLL for (int r = 0; r < 4; r++) x[r] = step * (256 * high[r / 2][r % 2 * 2 + j] + low[r / 2][r % 2 * 2 + j]);
      UNROLL for (int bit = 1; bit < 4; bit *= 2)
        UNROLL for (int r = 0; r < 4; r++)
          if (!(r & bit)) {
            const float other = EXCHANGE(THREAD & bit ? x[r] : x[r | bit], bit);
            if (THREAD & bit) x[r] = other;
            else x[r | bit] = other;
          }
      UNROLL for (int r = 0; r < 4; r++)
        if (first + 2 * r < VECTORS) products[first + 2 * r + j] = x[r];
    }
  }
}

// Vectors LANE_ROW and LANE_ROW + 8, times rows 2 * LANE_PART and the next, of the eight that the warp holds.
DEVICE void times_vectors(StepRoom* room, const uint4* rows, float (&dots)[4]) {
  UNROLL for (int i = 0; i < 4; i++) {
    const uint4 x = halves_of(room, LANE_ROW)[4 * i + LANE_PART], y = VECTORS > 8 ? halves_of(room, LANE_ROW + 8)[4 * i + LANE_PART] : x;
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "f", dots, x.x, y.x, x.y, y.y, rows[i].x, rows[i].y);
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "f", dots, x.z, y.z, x.w, y.w, rows[i].z, rows[i].w);
  }
}

DEVICE void multiply_vectors(float*, StepRoom* room) {
  const int first = 8 * (3 - THREAD / 32), token = first / 2 + LANE_PART;  // the last warps have the fewest terms
  if (first >= VECTORS) return;
  uint4 rows[4];
  float dots[4] = {};
  UNROLL for (int i = 0; i < 4; i++) rows[i] = halves_of(room, first + LANE_ROW)[4 * i + LANE_PART];
  times_vectors(room, rows, dots);
  UNROLL for (int h = 0; h < (VECTORS + 7) / 8; h++) {
    const int x = LANE_ROW + 8 * h;
    if (token < TOKENS && x < VECTORS) room->tokens.pairs[token * VECTORS + x] = dots[2 * h];
    if (token < TOKENS && x == 2 * token + 1) room->tokens.pairs[TOKENS * VECTORS + token] = dots[2 * h + 1];
  }
}

DEVICE void weigh_terms(float*, StepRoom* room, const uint4* keys, int first, int terms) {
  first += THREAD / 32 * 8;
  if (first >= terms) return;
  float dots[4] = {};
  times_vectors(room, keys, dots);
  UNROLL for (int e = 0; e < (VECTORS > 8 ? 4 : 2); e++) {
    const int term = first + 2 * LANE_PART + e % 2, x = LANE_ROW + e / 2 * 8;
    if (term < terms && x < VECTORS) ((float*)room->weights[term])[x] = dots[e];
  }
}

#endif
