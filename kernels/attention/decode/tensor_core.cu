// The variant for NVIDIA's tensor cores, from Turing on. Tokens are an mma's rows and queries its columns; sums are f32.
//
// A work-group is TEAMS teams, which take different tokens and meet only at the end. Each has a ring of DEPTH stages
// that take the band's tiles as they lie in the cache, TILES to a stage. Within a team, a warp owns one slice of one
// KV head, for one of CREWS shares of the columns.

using Keys = Reader<K_TYPE, false>;
using Values = Reader<V_TYPE, true>;

constexpr int NT = ((COLUMNS + 7) / 8 + CREWS - 1) / CREWS;  // mma tiles of 8 columns in each warp
constexpr int SPAN = TILES * TILE, MASK_CHUNKS = QUERIES * SPAN / 8;

// Shared memory: each team's ring, then Q, then the scores that the slices of a head exchange.
constexpr int V_AT = LATENT ? 0 : Tile<K_TYPE>::BYTES, TILE_BYTES = V_AT + Tile<V_TYPE>::BYTES;
constexpr int MASK_AT = TILES * TILE_BYTES, STAGE_BYTES = MASK_AT + MASK * ((MASK_CHUNKS + 7) / 8 * 128);
constexpr int PITCH = HEAD_SIZE + 16;  // of Q and of a team's output, in 16-bit elements
constexpr int TABLE_BYTES = BAND * COLUMNS * PITCH * 2;
constexpr int RING_BYTES = DEPTH * STAGE_BYTES > TABLE_BYTES ? DEPTH * STAGE_BYTES : (TABLE_BYTES + 127) / 128 * 128;
constexpr int Q_AT = TEAMS * RING_BYTES, SCORES_AT = Q_AT + TABLE_BYTES;
static_assert(SHARED_BYTES == SCORES_AT + (SLICES > 1) * TILES * NT * THREADS * 16, "the launcher's layout differs");
static_assert(TEAM_THREADS == BAND * CREWS * SLICES * 32 && PAGE % TILE == 0, "the launcher's layout differs");

// P, and P times a scale of V, are f16. Both are kept under 2^F16_TOP, yet as far from the subnormals as that
// allows. Each new limit leaves 2^SLACK of room, which makes rescaling rare.
constexpr float F16_TOP = 15.f, SLACK = 3.f;

template <int COUNT> DEVICE void meet(int barrier) {
  if (COUNT == 32) __syncwarp();
  else if (COUNT == THREADS) SYNC();
  else asm volatile("bar.sync %0,%1;" ::"r"(barrier), "n"(COUNT) : "memory");
}

// Calls change(score, query, token in the stage) for each score that a lane holds.
template <class Change> DEVICE void each_score(float (&s)[TILES][NT][4], int column, int g, Change change) {
  UNROLL for (int m = 0; m < TILES; m++)
    UNROLL for (int n = 0; n < NT; n++)
      UNROLL for (int e = 0; e < 4; e++) change(s[m][n][e], query_of(column + 8 * n + e % 2), m * TILE + 2 * g + e / 2);
}

// Merges the teams' tables of outputs, in which each row's log denominator follows its elements.
DEVICE void join_teams(const u8* shared, u16* workspace) {
  constexpr int OCTETS = VALUE_SIZE / 8;
  for (u32 i = THREAD; i < BAND * COLUMNS * OCTETS; i += THREADS) {
    const u32 r = i / OCTETS, octet = i % OCTETS;
    auto row_in = [&](int team) { return (const u16*)(shared + team * RING_BYTES) + r * PITCH; };
    if (is_spare(r % COLUMNS)) continue;
    float logs[TEAMS], top = LOWEST, total = 0.f, sums[8] = {};
    UNROLL for (int team = 0; team < TEAMS; team++) top = fmaxf(top, logs[team] = *(const float*)(row_in(team) + HEAD_SIZE));
    UNROLL for (int team = 0; team < TEAMS; team++) {
      const float weight = fast_exp2(logs[team] - top);
      total += weight;
      add_partial(sums, ((const uint4*)row_in(team))[octet], weight);
    }
    const float share = total > 0.f ? fast_reciprocal(total) : 0.f;
    auto pair = [&](int e) { return pack<V_TYPE == BF16>(sums[e] * share, sums[e + 1] * share); };
    const int row = row_of(first_kv_head() + r / COLUMNS, r % COLUMNS);
    ((uint4*)partial_of(workspace, row))[octet] = {pair(0), pair(2), pair(4), pair(6)};
    if (octet == 0) *denominator_of(workspace, row) = log_denominator(top, total);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) decode_split(SPLIT_PARAMETERS) {
  extern __shared__ __align__(128) u8 shared[];
  const u32 team = TEAMS > 1 ? threadIdx.x / TEAM_THREADS : 0, member = threadIdx.x - team * TEAM_THREADS;
  const u32 warp = member / 32, lane = member % 32, g = lane / 4, t = lane % 4;
  const u32 head = warp / (CREWS * SLICES), part = warp % SLICES, slice = head * SLICES + part;
  const int first_column = warp / SLICES % CREWS * NT * 8;
  const u32 ring = (u32)__cvta_generic_to_shared(shared) + team * RING_BYTES;
  const Cache k_cache = CACHE(K_TYPE, k), v_cache = CACHE(V_TYPE, v);
  const int turn = (GROUP_Y * TEAMS + team) * SPAN, step = GROUPS_Y * TEAMS * SPAN;
  if (!PAGE && !WINDOW) {  // the memory can start on the first tile before the length has arrived
    Tile<K_TYPE>::warm(k_cache, locate(k_cache, 0, turn), member);
    if (!LATENT) Tile<V_TYPE>::warm(v_cache, locate(v_cache, 0, turn), member);
  }
  AWAIT_PREVIOUS_KERNEL();

  // The length, the first pages and Q are asked for together, and before the cache, or they would queue behind it.
  const int length = lengths ? load_word_now(lengths + GROUP_Z) : every_length;
  const int oldest = first_seen(position_of(0, length)), begin = oldest / TILE * TILE + turn;
  // Each lane looks up the pages of one of the next 32 turns. A look-up in every turn made the loop a third slower.
  u32 known_pages[TILES] = {};
  auto look_up = [&](int start) {
    UNROLL for (int m = 0; PAGE && m < TILES; m++)
      known_pages[m] = load_word_now(page_entry(pages, page_stride, GROUP_Z, start + lane * step + m * TILE));
  };
  look_up(begin);
  constexpr int CHUNKS = HEAD_SIZE * IO_BYTES / 16, Q_CHUNKS = BAND * COLUMNS * CHUNKS, Q_EACH = (Q_CHUNKS + THREADS - 1) / THREADS;
  uint4 q_in[Q_EACH];
  UNROLL for (int i = 0; i < Q_EACH; i++) {
    const u32 chunk = min(THREAD + i * THREADS, Q_CHUNKS - 1), r = chunk / CHUNKS;
    q_in[i] = load_words_now((const uint4*)Q_OF(first_kv_head() + r / COLUMNS, r % COLUMNS) + chunk % CHUNKS);
  }

  u32 fetched = 0;
  auto fetch = [&](int start, int stage) {
    if (PAGE && __builtin_expect(fetched == 32, false)) look_up(start), fetched = 0;
    const u32 to = ring + stage * STAGE_BYTES;
    const bool whole = start + SPAN <= length && (!WINDOW || start >= oldest);
    UNROLL for (int m = 0; m < TILES; m++) {
      const int at = start + m * TILE;
      const u32 page = PAGE ? __shfl_sync(ALL_LANES, known_pages[m], fetched) : 0;
      const u8 *keys = locate(k_cache, page, at), *values = locate(v_cache, page, at);
      if (__builtin_expect(whole, true)) {
        Tile<K_TYPE>::fetch(to + m * TILE_BYTES, k_cache, keys, member);
        if (!LATENT) Tile<V_TYPE>::fetch(to + m * TILE_BYTES + V_AT, v_cache, values, member);
      } else if (start < length) {
        Tile<K_TYPE>::fetch_some(to + m * TILE_BYTES, k_cache, keys, member, oldest - at, length - at);
        if (!LATENT) Tile<V_TYPE>::fetch_some(to + m * TILE_BYTES + V_AT, v_cache, values, member, oldest - at, length - at);
      }
    }
    UNROLL for (int done = 0; MASK && done < MASK_CHUNKS; done += TEAM_THREADS) {
      const u32 i = done + member, token = i % (SPAN / 8) * 8;
      const u16* from = mask + (u64)(GROUP_Z * QUERIES + i / (SPAN / 8)) * mask_stride + token;
      stream_async<16>((to + MASK_AT + 16 * (i & ~7)) ^ 16 * (i & 7), (const u8*)(from + start), i < MASK_CHUNKS && start + (int)token < length);
    }
    commit_copies();
    fetched++;
  };
  UNROLL for (int i = 0; i < DEPTH; i++) fetch(begin + i * step, i);
  LET_NEXT_KERNEL_START();

  // Q goes through shared memory into B fragments in K's order of elements.
  u16* q_table = (u16*)(shared + Q_AT);
  UNROLL for (int i = 0; i < Q_EACH; i++) {
    const u32 chunk = THREAD + i * THREADS;
    const uint4 x = q_in[i];
    auto floats = [](u32 a, u32 b) { return pack<K_TYPE == BF16>(float_from_bits(a), float_from_bits(b)); };
    auto halves = [](u32 a) { return pack<K_TYPE == BF16>(from_half(IO_TYPE, a, 0), from_half(IO_TYPE, a, 1)); };
    u16* row = q_table + chunk / CHUNKS * PITCH;
    if (chunk >= Q_CHUNKS) continue;
    if (IO_TYPE == F32) ((uint2*)row)[chunk % CHUNKS] = {floats(x.x, x.y), floats(x.z, x.w)};
    else ((uint4*)row)[chunk % CHUNKS] = {halves(x.x), halves(x.y), halves(x.z), halves(x.w)};
  }
  SYNC();
  u32 query[NT][BLOCKS][4];
  UNROLL for (int n = 0; n < NT; n++) {
    const u16* from = q_table + (head * COLUMNS + min(first_column + 8 * n + g, COLUMNS - 1)) * PITCH + part * SLICE;
    UNROLL for (int b = 0; b < BLOCKS; b++)
      UNROLL for (int i = 0; i < 4; i++)
        query[n][b][i] = from[Keys::element(slice, b, i, 2 * t)] | (u32)from[Keys::element(slice, b, i, 2 * t + 1)] << 16;
  }

  // A lane holds the columns 8n + 2t + j, for j = 0 and 1: the score of token 2g + h of tile m in s[m][n][2h + j],
  // and slot g of piece i of block b of the output in out[n][b][i / 2][i % 2 * 2 + j].
  auto column = [&](int n, int j) { return first_column + 8 * n + 2 * (int)t + j; };
  float out[NT][BLOCKS][2][4] = {}, sum[NT][2] = {}, shift[NT][2];
  Keys keys(slice, lane);
  Values values(slice, lane);
  float p_top = F16_TOP, scale_top = 1.f;  // P <= 2^p_top, while V's scales stay within scale_top
  UNROLL for (int n = 0; n < NT; n++) shift[n][0] = shift[n][1] = LOWEST;
  for (int start = begin, stage = 0; start < length; start += step, stage = stage + 1 < DEPTH ? stage + 1 : 0) {
    await_copies<DEPTH - 1>();
    meet<TEAM_THREADS>(1 + team);
    const u32 tiles = ring + stage * STAGE_BYTES;

    const u16* biases = (const u16*)(shared + team * RING_BYTES + stage * STAGE_BYTES + MASK_AT);
    u32 any_bias = 0;
    UNROLL for (int i = 0; MASK && i < 4 * MASK_CHUNKS; i += 32) any_bias |= ((const u32*)biases)[min(i + (int)lane, 4 * MASK_CHUNKS - 1)];
    auto refill = [&] {  // once every warp has left the stage
      if (start + DEPTH * step < length) meet<TEAM_THREADS>(1 + team);
      fetch(start + DEPTH * step, stage);
    };

    // Scores = K Q^T. K's scales multiply each block's partial sum.
    float s[TILES][NT][4] = {}, v_scale = 0.f;
    UNROLL for (int m = 0; m < TILES; m++) {
      const u32 tile = tiles + m * TILE_BYTES;
      v_scale = fmaxf(v_scale, values.largest_scale(tile + V_AT));
      UNROLL for (int b = 0; b < BLOCKS; b++) {
        u32 x[4][2];
        keys.unpack(tile, b, x);
        const float d[2] = {keys.scale(tile, b, 0), keys.scale(tile, b, 1)};
        UNROLL for (int n = 0; n < NT; n++) {
          float dot[4] = {};
          UNROLL for (int i = 0; i < 4; i += 2)
            mma<K_TYPE == BF16>(dot, x[i][0], x[i][1], x[i + 1][0], x[i + 1][1], query[n][b][i], query[n][b][i + 1]);
          UNROLL for (int e = 0; e < 4; e++) s[m][n][e] += d[e / 2] * dot[e];
        }
      }
    }
    if (SLICES > 1) {  // the warps of a head add up each other's sums
      auto& flat = reinterpret_cast<float(&)[TILES * NT][4]>(s);
      float4* scores = (float4*)(shared + SCORES_AT) + THREAD;
      UNROLL for (int i = 0; i < TILES * NT; i++) scores[i * THREADS] = {flat[i][0], flat[i][1], flat[i][2], flat[i][3]};
      meet<32 * SLICES>(15 - THREAD / (32 * SLICES));
      UNROLL for (int other = 1; other < SLICES; other++)
        UNROLL for (int i = 0; i < TILES * NT; i++) {
          const float4 x = scores[i * THREADS + 32 * (int)((part + other) % SLICES - part)];
          flat[i][0] += x.x, flat[i][1] += x.y, flat[i][2] += x.z, flat[i][3] += x.w;
        }
    }
    each_score(s, column(0, 0), g, [&](float& score, int, int) { score = score_of(score, scale, soft_cap); });

    // Most stages lie wholly in view, and have a mask of zeros.
    const bool at_edge = (WINDOW && start < first_seen(position_of(QUERIES - 1, length))) || start + SPAN - 1 > last_seen(position_of(0, length), length);
    if (__builtin_expect(at_edge || (MASK && __any_sync(ALL_LANES, any_bias)), false)) {
      each_score(s, column(0, 0), g, [&](float& score, int i, int token) {
        score = !is_seen(position_of(i, length), start + token, length) ? HIDDEN : MASK ? masked(score, biases[i * SPAN + token]) : score;
      });
      if (MASK) {
        bool unseen = lane < SPAN;
        for (int i = 0; i < QUERIES; i++) unseen = unseen && (!is_seen(position_of(i, length), start + lane, length) || biases[i * SPAN + lane] == F16_HIDDEN);
        const u32 tokens = __ballot_sync(ALL_LANES, unseen);
        if (__popc(tokens) == SPAN) {  // as the cells of an idle slot are
          refill();
          continue;
        }
        if (tokens) {  // the same in every warp of the team, whose reads overlap each other's slices
          meet<TEAM_THREADS>(1 + team);
          UNROLL for (int m = 0; m < TILES; m++)
            if (first_column == 0) Tile<V_TYPE>::clear(tiles + m * TILE_BYTES + V_AT, slice, lane, tokens >> m * TILE & 0xffff);
          meet<TEAM_THREADS>(1 + team);
          v_scale = 0.f;
          UNROLL for (int m = 0; m < TILES; m++) v_scale = fmaxf(v_scale, values.largest_scale(tiles + m * TILE_BYTES + V_AT));
        }
      }
    }

    // Online softmax, with P = 2^(s - shift). The shifts move only when a limit would be passed.
    float top[NT][2], highest = LOWEST;
    UNROLL for (int n = 0; n < NT; n++)
      UNROLL for (int j = 0; j < 2; j++) {
        top[n][j] = fmaxf(s[0][n][j], s[0][n][2 + j]);
        UNROLL for (int m = 1; m < TILES; m++) top[n][j] = fmaxf(top[n][j], fmaxf(s[m][n][j], s[m][n][2 + j]));
        highest = fmaxf(highest, top[n][j] - shift[n][j]);
      }
    if (__builtin_expect(__any_sync(ALL_LANES, highest > p_top || v_scale > scale_top), false)) {
      if (HAS_SCALES(V_TYPE) && __any_sync(ALL_LANES, v_scale > scale_top)) {
        UNROLL for (int d = 1; d < 32; d *= 2) v_scale = fmaxf(v_scale, EXCHANGE(v_scale, d));
        scale_top = v_scale * fast_exp2(SLACK), p_top = F16_TOP - fast_log2(scale_top);
      }
      UNROLL for (int n = 0; n < NT; n++)
        UNROLL for (int j = 0; j < 2; j++) {
          UNROLL for (int d = 4; d < 32; d *= 2) top[n][j] = fmaxf(top[n][j], EXCHANGE(top[n][j], d));
          const float moved = fmaxf(shift[n][j], top[n][j] - (p_top - SLACK)), shrink = fast_exp2(shift[n][j] - moved);
          shift[n][j] = moved;
          sum[n][j] *= shrink;
          UNROLL for (int b = 0; b < BLOCKS; b++)
            UNROLL for (int i = 0; i < 4; i++) out[n][b][i / 2][i % 2 * 2 + j] *= shrink;
        }
    }
    u32 p[TILES][NT][2];
    UNROLL for (int m = 0; m < TILES; m++)
      UNROLL for (int n = 0; n < NT; n++)
        UNROLL for (int h = 0; h < 2; h++) {
          const float p0 = fast_exp2(s[m][n][2 * h] - shift[n][0]), p1 = fast_exp2(s[m][n][2 * h + 1] - shift[n][1]);
          sum[n][0] += p0, sum[n][1] += p1;
          p[m][n][h] = transpose8x8(pack<V_TYPE == BF16>(p0, p1));
        }

    // Output^T += V^T P. V's scales are folded into P, block by block.
    UNROLL for (int m = 0; m < TILES; m++) {
      UNROLL for (int b = 0; b < BLOCKS; b++) {
        u32 x[4][2], w[2];
        values.unpack(tiles + m * TILE_BYTES + V_AT, b, x);
        const u32 d[2] = {values.scale_pair(b, 0), values.scale_pair(b, 1)};
        UNROLL for (int n = 0; n < NT; n++) {
          UNROLL for (int h = 0; h < 2; h++) w[h] = HAS_SCALES(V_TYPE) ? hmul2(p[m][n][h], d[h]) : p[m][n][h];
          UNROLL for (int i = 0; i < 4; i += 2)
            mma<V_TYPE == BF16>(out[n][b][i / 2], x[i][0], x[i + 1][0], x[i][1], x[i + 1][1], w[0], w[1]);
        }
      }
    }
    refill();
  }

  // One team writes its split itself. Several each lay theirs over their ring.
  if (TEAMS > 1) meet<TEAM_THREADS>(1 + team);
  UNROLL for (int d = 4; d < 32; d *= 2)
    UNROLL for (int n = 0; n < NT; n++)
      UNROLL for (int j = 0; j < 2; j++) sum[n][j] += EXCHANGE(sum[n][j], d);
  UNROLL for (int n = 0; n < NT; n++)
    UNROLL for (int j = 0; j < 2; j++) {
      const float total = sum[n][j];
      if (is_spare(column(n, j))) continue;
      const int row = row_of(first_kv_head() + head, column(n, j));
      u16* table = (u16*)(shared + team * RING_BYTES) + (head * COLUMNS + column(n, j)) * PITCH;
      u16* partial = (TEAMS > 1 ? table : partial_of(workspace, row)) + part * SLICE;
      const float normalise = partial_scale(total);
      UNROLL for (int b = 0; b < BLOCKS; b++)
        UNROLL for (int i = 0; i < 4; i++) {
          if (LATENT && part * SLICE + 32 * b >= VALUE_SIZE) continue;
          auto piece = [&](int i) { return out[n][b][i / 2][i % 2 * 2 + j] * normalise; };
          u16* to = partial + (u32)Values::element(slice, b, i, g);
          // In a block of bytes two pieces interleave, and are stored together.
          if (V_TYPE <= BF16) *to = to_partial(piece(i));
          else if (V_TYPE != Q4_0 && i % 2 == 0) *(u32*)to = pack<false>(piece(i), piece(i + 1));
          else if (V_TYPE == Q4_0 && i < 2) *(u32*)to = pack<false>(piece(i), piece(i + 2));
        }
      float* denominator = TEAMS > 1 ? (float*)(table + HEAD_SIZE) : denominator_of(workspace, row);
      if (g == 0 && part == 0) *denominator = log_denominator(shift[n][j], total);
    }
  if (TEAMS > 1) {
    SYNC();
    join_teams(shared, workspace);
  }
}
