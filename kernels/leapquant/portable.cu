// A step's products in f32, for any card.

#if !ON_TENSOR_CORES

DEVICE void share_vector(LOCAL StepRoom* room, int x, float element) { set_vector(room->tokens.vectors[x], element); }
DEVICE void multiply_vectors(LOCAL float* exchange_room, LOCAL StepRoom* room) { multiply_pairs(exchange_room, &room->tokens); }

// Row THREAD of Z times each scaled vector.
DEVICE void multiply_residual(LOCAL float* exchange_room, LOCAL StepRoom* room, const Share* share, float* products) {
  const int part = THREAD % 4;
  float sums[VECTORS][4];
  UNROLL for (int x = 0; x < VECTORS; x++) sums[x][0] = sums[x][1] = sums[x][2] = sums[x][3] = 0.f;
  UNROLL for (int i = 0; i < 8; i++) {
    float z[4][4];
    UNROLL for (int r = 0; r < 4; r++) unpack_bytes(residual_word(share, r, i), z[r]);
    UNROLL for (int x = 0; x < VECTORS; x++)
      UNROLL for (int r = 0; r < 4; r++) sums[x][r] = dot4(z[r], scaled_four(room, x, i), sums[x][r]);
  }
  UNROLL for (int x = 0; x < VECTORS; x++) {  // each thread keeps one of the four rows, and gives away the others
    const float* s = sums[x];
    const float low = (part & 1 ? s[1] : s[0]) + EXCHANGE(part & 1 ? s[0] : s[1], 1);
    const float high = (part & 1 ? s[3] : s[2]) + EXCHANGE(part & 1 ? s[2] : s[3], 1);
    products[x] = (part & 2 ? high : low) + EXCHANGE(part & 2 ? low : high, 2);
  }
}

// The weights of 32 terms from the first.
DEVICE void weigh_terms(LOCAL float* exchange_room, LOCAL StepRoom* room, const uint4* keys, int first, int terms) {
  const int term = first + THREAD / 4, part = THREAD % 4;
  float dots[VECTORS];
  UNROLL for (int x = 0; x < VECTORS; x++) dots[x] = 0.f;
  if (term < terms)
    UNROLL for (int i = 0; i < 4; i++) {
      float key[8];
      unpack_halves(keys[i], key);
      UNROLL for (int x = 0; x < VECTORS; x++) {
        LOCAL const float4* y = room->tokens.vectors[x] + PADDED(32 * i) / 4 + 2 * part;
        dots[x] = dot4(key + 4, y[1], dot4(key, y[0], dots[x]));
      }
    }
  UNROLL for (int x = 0; x < VECTORS; x++) {
    const float dot = sum_of_four(exchange_room, dots[x]);
    if (term < terms && part == 0) ((LOCAL float*)room->weights[term])[x] = dot;
  }
}

#endif
