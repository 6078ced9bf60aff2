// A tile of the cache in shared memory, and how a warp reads its slice as matrix fragments.

constexpr int TILE = 16;                   // tokens
constexpr int SLICE = HEAD_SIZE / SLICES;  // the elements of a token that one warp owns
constexpr int BLOCKS = SLICE / 32;
constexpr int TEAM_THREADS = THREADS / TEAMS;

template <int TYPE> struct Tile {
  static constexpr int SLICE_BYTES = BLOCKS * BLOCK_BYTES(TYPE);
  static constexpr int BAND_BYTES = BAND * HEAD_BYTES(TYPE);
  static constexpr int PITCH = (BAND_BYTES + 15) / 16 * 16;
  static constexpr int BYTES = TILE * PITCH;
  static constexpr int RUN = STRIDED ? HEAD_BYTES(TYPE) : BAND_BYTES;  // bytes that lie together in the cache
  static constexpr int COPY = RUN % 16 == 0 ? 16 : RUN % 8 == 0 ? 8 : 4;
  static_assert(RUN % 4 == 0, "no copy is that small");

  // Token 2r + h plays row r of half h of an mma. The 16-byte chunks of each 128-byte line are permuted by r, so
  // that the 8 rows of an ldmatrix fall in different banks; a pitch that staggers them already needs fewer of r's
  // bits. Padding in place of this breaks up the lines, which cost up to 9 us on an H100.
  static constexpr int STAGGER = PITCH % 64 == 0 ? 0 : PITCH % 32 == 0 ? 1 : 2;
  static DEVICE u32 swizzle(u32 at) { return ((at & ~127) / (2 * PITCH) >> STAGGER) * 16; }
  static DEVICE u32 place(u32 pair, u32 byte) {
    const u32 at = pair * 2 * PITCH + byte;
    return at ^ (STAGGER ? swizzle(at) : pair * 16);
  }

  // Byte i of the band's 16 tokens: where it goes in the tile at `to`, and where it is in the cache.
  static constexpr int ALL = TILE * BAND_BYTES, STEP = TEAM_THREADS * COPY;
  static DEVICE u32 target(u32 to, u32 i) {
    const u32 at = i + i / BAND_BYTES * (PITCH - BAND_BYTES);
    return (to + at) ^ swizzle(at);
  }
  static DEVICE const u8* source(Cache cache, const u8* from, u32 i) {
    if (STRIDED) return from + i / BAND_BYTES * cache.token + i % BAND_BYTES / RUN * cache.head + i % RUN;
    return from + (i + i / BAND_BYTES * (KV_HEADS - BAND) * HEAD_BYTES(TYPE));
  }

  static DEVICE void warm(Cache cache, const u8* from, u32 thread) {
    if (thread * 128 < ALL) WARM_CACHE(source(cache, from, thread * 128));
  }

  // One thread's share of starting the copy.
  static DEVICE void fetch(u32 to, Cache cache, const u8* from, u32 thread) {
    UNROLL for (int done = 0; done < ALL; done += STEP) {
      const u32 i = done + thread * COPY;
      stream_async<COPY>(target(to, i), source(cache, from, i), done + STEP <= ALL || i < ALL);
    }
  }

  // The same for the tokens from `first` up to `end`. The rest become zeros.
  static DEVICE void fetch_some(u32 to, Cache cache, const u8* from, u32 thread, int first, int end) {
    _Pragma("unroll 1") for (u32 i = thread * COPY; i < ALL; i += STEP) {
      const bool live = (int)(i / BAND_BYTES) >= first && (int)(i / BAND_BYTES) < end;
      copy_async<COPY>(target(to, i), live ? source(cache, from, i) : cache.band, live);
    }
  }

  // Zeroes one slice of each token whose bit is set. A weight of zero does not hide a NaN.
  static DEVICE void clear(u32 tile, u32 slice, u32 lane, u32 tokens) {
    for (; tokens; tokens &= tokens - 1) {
      const u32 token = __ffs(tokens) - 1;
      for (u32 byte = 2 * lane; byte < SLICE_BYTES; byte += 64)
        store_shared16(tile + place(token / 2, token % 2 * PITCH + slice * SLICE_BYTES + byte), 0);
    }
  }
};

// ldmatrix reads aligned chunks of 16 bytes, that is 8 slots of 16 bits. A quantised block is one slot of scale and
// then W = 1 (q4_0) or 2 (q8_0) chunks' worth of data, so each starts one slot later than the last. With its scale
// in slot r of a chunk, its data lies in the slots after r, in any whole chunk that follows, and in slots 0..r of
// the Wth chunk on. The two ragged ends complement each other, so one select joins them into a full chunk, rotated
// by r + 1. The rotation is never undone: Q is loaded, and the output stored, in the order that `element` gives.
template <int TYPE, bool TRANSPOSE> struct Reader {
  using T = Tile<TYPE>;
  static constexpr int W = TYPE == Q4_0 ? 1 : 2;
  // In such a slice r never wraps, so a block's last chunk is the next one's first and is loaded once.
  static constexpr bool CHAINED = BLOCKS == 2 || BLOCKS == 4 || BLOCKS == 8;
  static constexpr int CHUNKS = HAS_SCALES(TYPE) ? (W + 1) * BLOCKS : 2;
  u32 slice, lane;
  u32 selects[BLOCKS], scales_at[BLOCKS][2], chunks_at[BLOCKS][2];  // the same for every tile
  u32 raw[CHUNKS][2];                                               // [chunk][half of the tokens]

  DEVICE Reader(u32 slice, u32 lane) : slice(slice), lane(lane) {
    UNROLL for (int b = 0; b < BLOCKS; b++) {
      const int r = scale_slot(slice, b), slot = TRANSPOSE ? lane / 4 : 2 * (lane % 4);
      selects[b] = pinned((slot > r ? 0x10 : 0x54) | (slot + !TRANSPOSE > r ? 0x3200 : 0x7600));
      UNROLL for (int i = 0; i < 2; i++) {
        // V's scales are loaded only to find the largest, so each lane takes a share of the blocks.
        const u32 block = TRANSPOSE ? min(b + (int)lane % 4, BLOCKS - 1) : b;
        scales_at[b][i] = pinned(T::place(lane / 4, i * T::PITCH + slice * T::SLICE_BYTES + block * BLOCK_BYTES(TYPE)));
        const bool chained = HAS_SCALES(TYPE) && CHAINED;
        chunks_at[b][i] = pinned(!chained ? chunk_at(b, 2 * i) : chunk_at(0, i ? 0 : W * b + 1));
      }
    }
  }

  static DEVICE int scale_slot(u32 slice, int b) {
    return CHAINED ? slice * BLOCKS % 8 + b : (slice * BLOCKS + b) % 8;
  }
  static DEVICE constexpr int first_raw(int b) { return CHAINED ? W * b : (W + 1) * b; }

  // A block unpacks into 4 pieces of 8 slots. This is the slice's element that one slot of one piece holds.
  static DEVICE int element(u32 slice, int b, int piece, int slot) {
    const int u = slot - (scale_slot(slice, b) + 1);
    if (TYPE <= BF16) return 32 * b + 8 * piece + slot;
    if (TYPE == FP8) return 32 * b + 16 * (piece / 2) + 2 * slot + piece % 2;
    if (TYPE == Q8_0) return 32 * b + 2 * (piece < 2 ? u & 15 : u + 8) + piece % 2;
    return 32 * b + 2 * (u & 7) + piece / 2 + 16 * (piece % 2);
  }

  // This lane's address for an ldmatrix of both halves of the chunks c and c + 1, counted from block b's first.
  DEVICE u32 chunk_at(int b, int c) const {
    const bool swap = TYPE <= BF16 && TRANSPOSE;  // deliver the registers in the order that the mma wants
    const u32 half = swap ? lane >> 4 : lane >> 3 & 1, next = swap ? lane >> 3 & 1 : lane >> 4;
    const u32 start = slice * T::SLICE_BYTES + b * BLOCK_BYTES(TYPE);
    return T::place(lane & 7, half * T::PITCH + (start & ~15) + 16 * (c + next));
  }

  // Block b, unscaled, as 16-bit pairs x[piece][half]. Call it with b = 0, 1, ... in order. A pair is two slots of
  // one token, or when transposed one slot of two tokens.
  DEVICE void unpack(u32 tile, int b, u32 (&x)[4][2]) {
    if constexpr (TYPE <= BF16) {
      UNROLL for (int i = 0; i < 4; i += 2) {
        if (TRANSPOSE) load_matrices<true>(tile + chunks_at[b][i / 2], x[i][0], x[i + 1][0], x[i][1], x[i + 1][1]);
        else load_matrices<false>(tile + chunks_at[b][i / 2], x[i][0], x[i][1], x[i + 1][0], x[i + 1][1]);
      }
    } else if constexpr (TYPE == FP8) {
      load_two(tile + chunks_at[b][0], 0);
      UNROLL for (int h = 0; h < 2; h++)
        UNROLL for (int c = 0; c < 2; c++) x[2 * c][h] = fp8_pair(raw[c][h] << 8), x[2 * c + 1][h] = fp8_pair(raw[c][h]);
    } else {
      const int c = first_raw(b), odd_one = CHAINED ? 0 : c + W;
      if (CHAINED ? b == 0 : W == 2) load_matrices<TRANSPOSE>(tile + chunks_at[b][1], raw[odd_one][0], raw[odd_one][1]);
      if (!CHAINED || c % 2 == 0) load_two(tile + chunks_at[b][0], c + CHAINED);
      UNROLL for (int h = 0; h < 2; h++) {
        const u32 ends = permute_bytes(raw[c][h], raw[c + W][h], selects[b]);
        // Drop each integer into the mantissa of a power of two, then subtract: exact.
        UNROLL for (int i = 0; i < 4; i++) {
          if (TYPE == Q8_0) {
            const u32 w = (i < 2 ? ends : raw[c + 1][h]) >> 8 * (i % 2);
            x[i][h] = hsub2(and_xor(w, 0x00ff00ff, 0x64806480), 0x64806480);  // (1152 + n) - 1152
          } else {
            const u32 w = ends >> 8 * (i / 2);
            x[i][h] = i % 2 ? hsub2(and_xor(w, 0x00f000f0, 0x54005400), 0x54805480)   // (64 + n) - 72
                            : hsub2(and_xor(w, 0x000f000f, 0x64006400), 0x64086408);  // (1024 + n) - 1032
          }
        }
      }
    }
  }

  DEVICE void load_two(u32 at, int c) { load_matrices<TRANSPOSE>(at, raw[c][0], raw[c][1], raw[c + 1][0], raw[c + 1][1]); }

  // Block b's scale for token 2 * (lane / 4) + half.
  DEVICE float scale(u32 tile, int b, int half) const {
    return HAS_SCALES(TYPE) ? widen(load_shared16(tile + scales_at[b][half])) : 1.f;
  }

  // When transposed, the largest of this lane's share of the scales.
  DEVICE float largest_scale(u32 tile) const {
    float largest = 0.f;
    UNROLL for (int b = 0; b < BLOCKS; b += 4)
      UNROLL for (int h = 0; h < 2; h++) largest = fmaxf(largest, fabsf(scale(tile, b, h)));
    return largest;
  }

  // When transposed, after unpack(b): block b's scales for this lane's two tokens, which another lane holds.
  DEVICE u32 scale_pair(int b, int half) const {
    return HAS_SCALES(TYPE) ? __shfl_sync(ALL_LANES, raw[first_raw(b)][half], 4 * scale_slot(slice, b) + lane % 4) : 0;
  }
};
