// Q, K and V in shared memory, as both kinds of matrix instruction read them: 16-bit, in panels of 64 elements, with the
// eight chunks of each row of a panel permuted by the row, so that a column of them spans all banks.

template <int HEIGHT> DEVICE u32 chunk_at(u32 row, u32 chunk) { return chunk / 8 * (HEIGHT * 128) + row * 128 + (chunk ^ row) % 8 * 16; }

constexpr int Q_BYTES = PANELS * ROWS * 128, TILE_BYTES = PANELS * KEYS * 128;
constexpr bool BRAIN_K = K_TYPE == BF16, BRAIN_V = V_TYPE == BF16;

// A warp starts loading the 16 rows of Q from `first` on. In K's own type that is only a copy.
DEVICE void fetch_queries(const Call& call, const Item& item, u32 to, u32 first, u32 lane) {
  constexpr int LOADS = IO_BYTES / 2;
  constexpr bool COPIED = IO_TYPE == (BRAIN_K ? BF16 : F16);
  auto lacks = [&](int panel) { return HEAD_SIZE % 64 && 8 * panel + lane % 8 >= HEAD_SIZE / 8; };
  auto place = [&](int i, int panel) { return to + chunk_at<ROWS>(first + 4 * i + lane / 8, 8 * panel + lane % 8); };
  Words<16> given[4][PANELS][LOADS];
  UNROLL for (int i = 0; i < 4; i++) {
    const Words<16>* from = (const Words<16>*)q_of(call, item, first + 4 * i + lane / 8) + lane % 8 * LOADS;
    UNROLL for (int p = 0; p < PANELS; p++) {
      if (lacks(p)) continue;
      if (COPIED) copy_async<16>(place(i, p), (const u8*)(from + 8 * p), true);
      else UNROLL for (int h = 0; h < LOADS; h++) given[i][p][h] = from[8 * LOADS * p + h];
    }
  }
  UNROLL for (int i = 0; !COPIED && i < 4; i++)
    UNROLL for (int p = 0; p < PANELS; p++) {
      const Words<16>* x = given[i][p];
      auto element = [&](int e) {
        return IO_TYPE == F32 ? float_from_bits(x[e / 4 % LOADS].word[e % 4]) : from_half(IO_TYPE, x[0].word[e / 2], e % 2);
      };
      auto pair = [&](int e) { return pack<BRAIN_K>(element(e), element(e + 1)); };
      if (!lacks(p)) store_shared(place(i, p), {pair(0), pair(2), pair(4), pair(6)});
    }
}

// Each of the WARPS that load has tokens of its own in every tile, so none waits for another. A lane looks up one of them,
// for K and V alike.
struct Share { u32 page; bool wanted; };
template <int WARPS> DEVICE Share share_of(const Call& call, const Item& item, const Reach& reach, Step step, u32 warp, u32 lane) {
  const int token = step.start + warp * (KEYS / WARPS) + lane % (KEYS / WARPS);
  const bool wanted = !step.is_edge || is_wanted(reach, token);
  return {PAGE && wanted ? (u32)*page_entry(call.pages, call.page_stride, item.sequence, token) : 0, wanted};
}

// A 16-bit cache is copied straight into its tile. Any other is copied as it lies to a staging area, and widened from there.
template <int TYPE, int WARPS> struct Loader {
  static constexpr bool STAGED = TYPE > BF16;
  static constexpr int TOKENS = KEYS / WARPS, BYTES = HEAD_BYTES(TYPE), ALIGNMENT = BYTES % 16 == 0 ? 16 : BYTES % 8 == 0 ? 8 : 4;
  // Where a head starts off a 16-byte boundary, the same way in every token, the whole chunks round it are copied.
  static constexpr bool SKEWED = !STRIDED && KV_HEADS * BYTES % 16 == 0 && BYTES % 16 <= ALIGNMENT;
  static constexpr int COPY = SKEWED ? 16 : ALIGNMENT, PIECES = (BYTES + COPY - 1) / COPY;
  static constexpr int PITCH = PIECES * COPY + (TYPE == FP8 ? 16 : 0), STAGING_BYTES = STAGED ? KEYS * ((PITCH + 15) / 16 * 16) : 0;
  static_assert(TOKENS % 8 == 0 && TOKENS <= 32 && (!STAGED || HEAD_SIZE % 64 == 0), "the launcher's layout differs");

  static DEVICE u32 skew_of(const Item& item) { return SKEWED ? item.kv_head * BYTES % 16 : 0; }

  static DEVICE void start(const Item& item, Cache cache, Step step, Share share, u32 to, u32 warp, u32 lane) {
    const u32 first = warp * TOKENS + lane / 8;
    cache.band += lane % 8 * COPY - (u64)skew_of(item);
    auto copy = [&](u32 row, const u8* from, bool live) {
      UNROLL for (int done = 0; done < PIECES; done += 8) {
        const u32 piece = done + lane % 8, at = STAGED ? row * PITCH + piece * COPY : chunk_at<KEYS>(row, piece);
        if (done + 8 <= PIECES || piece < PIECES) copy_async<COPY>(to + at, from + done * COPY, live);
      }
    };
    if (step.is_edge || PAGE % 4) {
      const u32 wanted = __ballot_sync(ALL_LANES, share.wanted) >> lane / 8;
      _Pragma("unroll 2") for (int i = 0; i < TOKENS; i += 4) {
        const u32 page = PAGE ? __shfl_sync(ALL_LANES, share.page, lane / 8 + i) : 0;
        copy(first + i, wanted >> i & 1 ? locate(cache, page, step.start + first + i) : cache.band, wanted >> i & 1);
      }
    } else {
      constexpr int RUN = PAGE % TOKENS == 0 ? TOKENS : PAGE % 16 == 0 && TOKENS % 16 == 0 ? 16 : PAGE % 8 == 0 ? 8 : 4;  // tokens that lie together
      UNROLL for (int run = 0; run < TOKENS; run += RUN) {
        const u8* from = locate(cache, PAGE ? __shfl_sync(ALL_LANES, share.page, run) : 0, step.start + first + run);
        UNROLL for (int i = 0; i < RUN; i += 4) copy(first + run + i, from + i * cache.token, true);
      }
    }
  }

  // Once this warp's copies have arrived. A lane takes one token's panel, which is two blocks.
  static DEVICE void widen(u32 staging, u32 tile, u32 warp, u32 lane) {
    __syncwarp();
    _Pragma("unroll 1") for (u32 unit = lane; unit < TOKENS * PANELS; unit += 32) {
      const u32 row = warp * TOKENS + unit / (8 * PANELS) * 8 + unit % 8, panel = unit / 8 % PANELS;
      const u32 from = staging + row * PITCH + panel * 2 * BLOCK_BYTES(TYPE), to = tile + chunk_at<KEYS>(row, 8 * panel);
      // The high bytes of 1024 and 64 as f16s. Were this seen to be a constant, each permute would need a move as well.
      const u32 exponents = 0x5464 | from >> 24;
      constexpr int WORDS = BLOCK_BYTES(TYPE) / 2;
      u32 raw[WORDS];
      UNROLL for (int i = 0; i < WORDS; i++) raw[i] = load_shared32(from + 4 * i);
      UNROLL for (int chunk = 0; chunk < 8; chunk++) {
        Words<16> wide;
        UNROLL for (int i = 0; i < 4; i++) wide.word[i] = pair_of(raw, chunk / 4, chunk % 4 * 4 + i, exponents);
        store_shared(to ^ 16 * chunk, wide);
      }
    }
    __syncwarp();
  }

  // Elements 2i and 2i + 1 of a block. An integer is dropped into the mantissa of a power of two, which is then subtracted.
  static DEVICE u32 pair_of(const u32* raw, int block, int i, u32 exponents) {
    const int start = block * BLOCK_BYTES(TYPE) / 2, at = start + HAS_SCALES(TYPE) + (TYPE == Q4_0 ? i % 8 : i);  // in 16 bits
    if (TYPE == FP8) return fp8_pair(permute_bytes(raw[at / 2], 0, at % 2 ? 0x3424 : 0x1404));
    const u32 scale = permute_bytes(raw[start / 2], 0, start % 2 ? 0x3232 : 0x1010), spread = at % 2 ? 0x4342 : 0x4140;
    if (TYPE == Q8_0) return hmul2(hsub2(permute_bytes(raw[at / 2] ^ 0x80808080, exponents, spread), 0x64806480), scale);
    const u32 nibbles = raw[at / 2] & (i < 8 ? 0x0f0f0f0f : 0xf0f0f0f0);
    return hmul2(hsub2(permute_bytes(nibbles, exponents, i < 8 ? spread : spread + 0x1010), i < 8 ? 0x64086408 : 0x54805480), scale);
  }
};
