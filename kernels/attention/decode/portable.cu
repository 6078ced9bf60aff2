// The variants for cards without tensor cores. They use barriers only, so the width of a wave does not matter.
//
// LANES threads make a team, and share one token's head, 8 elements each. They keep their part of Q and of the
// output in registers, so the cache goes from memory to registers once and serves every column. Only the
// partial scores cross between threads. Each team runs its own softmax over DEPTH tokens of every tile.

#define LANES (HEAD_SIZE / 8)
#define TILE (TEAMS * DEPTH)
#define PITCH (LANES | 1)  // odd, against bank conflicts

KERNEL(THREADS) decode_split(SPLIT_PARAMETERS) {
  SHARED float partial[TILE * COLUMNS * PITCH], scores[TILE * COLUMNS];
  SHARED float outputs[TEAMS][HEAD_SIZE], tops[TEAMS], sums[TEAMS];
  const int team = THREAD / LANES, lane = THREAD % LANES, kv_head = first_kv_head();
  AWAIT_PREVIOUS_KERNEL();
  const int length = lengths ? lengths[GROUP_Z] : every_length;
  const Cache k_cache = CACHE(K_TYPE, k), v_cache = CACHE(V_TYPE, v);

  Query query[COLUMNS];
  float out[COLUMNS][8], top[COLUMNS], sum[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    GLOBAL const u32* words = (GLOBAL const u32*)Q_OF(kv_head, c) + 2 * IO_BYTES * lane;
    float x[8];
    UNROLL for (int e = 0; e < 8; e++) x[e] = IO_TYPE == F32 ? float_from_bits(words[e]) : from_half(IO_TYPE, words[e / 2], e % 2);
    query[c] = query_from(x);
    top[c] = LOWEST, sum[c] = 0.f;
    UNROLL for (int e = 0; e < 8; e++) out[c][e] = 0.f;
  }
  LET_NEXT_KERNEL_START();

  for (int start = first_seen(position_of(0, length)) + GROUP_Y * TILE; start < length; start += GROUPS_Y * TILE) {
    Octet keys[DEPTH], values[DEPTH];
    UNROLL for (int i = 0; i < DEPTH; i++) {
      const int token = min(start + team * DEPTH + i, length - 1);  // past the end, the last is read and then hidden
      const u32 page = PAGE ? *page_entry(pages, page_stride, GROUP_Z, token) : 0;
      keys[i] = load_octet(K_TYPE, locate(k_cache, page, token), lane);
      values[i] = LATENT ? keys[i] : load_octet(V_TYPE, locate(v_cache, page, token), lane);
    }

    UNROLL for (int i = 0; i < DEPTH; i++) {
      const Key key = key_from(keys[i], lane);
      UNROLL for (int c = 0; c < COLUMNS; c++)
        partial[((team * DEPTH + i) * COLUMNS + c) * PITCH + lane] = multiply(query[c], key) * scale_of(K_TYPE, keys[i]);
    }
    SYNC();
    for (int s = THREAD; s < TILE * COLUMNS; s += THREADS) {
      const int token = start + s / COLUMNS, asking = query_of(s % COLUMNS);
      float score = 0.f;
      UNROLL for (int l = 0; l < LANES; l++) score += partial[s * PITCH + l];
      score = score_of(score, scale, soft_cap);
      if (!is_seen(position_of(asking, length), token, length)) score = HIDDEN;
      else if (MASK) score = masked(score, mask[(u64)(GROUP_Z * QUERIES + asking) * mask_stride + token]);
      scores[s] = score;
    }
    SYNC();

    float p[DEPTH][COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      float raised = top[c];
      UNROLL for (int i = 0; i < DEPTH; i++) {
        p[i][c] = scores[(team * DEPTH + i) * COLUMNS + c];
        raised = fmaxf(raised, p[i][c]);
      }
      if (raised > top[c]) {
        const float shrink = fast_exp2(top[c] - raised);
        top[c] = raised, sum[c] *= shrink;
        UNROLL for (int e = 0; e < 8; e++) out[c][e] *= shrink;
      }
      UNROLL for (int i = 0; i < DEPTH; i++) p[i][c] = fast_exp2(p[i][c] - raised), sum[c] += p[i][c];
    }
    UNROLL for (int i = 0; i < DEPTH; i++) {
      float x[8], any = 0.f;
      UNROLL for (int c = 0; c < COLUMNS; c++) any += p[i][c];
      if (MASK && any == 0.f) continue;  // it may hold a NaN
      unpack(V_TYPE, values[i], lane, x);
      UNROLL for (int c = 0; c < COLUMNS; c++) {
        const float weight = p[i][c] * scale_of(V_TYPE, values[i]);
        UNROLL for (int e = 0; e < 8; e++) out[c][e] += weight * x[e];
      }
    }
  }

  // Join the teams, one column at a time.
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    SYNC();
    UNROLL for (int e = 0; e < 8; e++) outputs[team][8 * lane + e] = out[c][e];
    if (lane == 0) tops[team] = top[c], sums[team] = sum[c];
    SYNC();
    for (int e = THREAD; e < VALUE_SIZE && !is_spare(c); e += THREADS) {
      float highest = LOWEST, total = 0.f, element = 0.f;
      for (int t = 0; t < TEAMS; t++) highest = fmaxf(highest, tops[t]);
      for (int t = 0; t < TEAMS; t++) {
        const float weight = fast_exp2(tops[t] - highest);
        total += weight * sums[t], element += weight * outputs[t][e];
      }
      partial_of(workspace, row_of(kv_head, c))[e] = to_partial(element * partial_scale(total));
      if (e == 0) *denominator_of(workspace, row_of(kv_head, c)) = log_denominator(highest, total);
    }
  }
}
