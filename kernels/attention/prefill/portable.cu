// The variant for cards without tensor cores, in f32. It uses barriers only, so the width of a wave does not matter.
//
// A crew of 16 threads owns EACH rows. Of those, a thread keeps 4 scores of each tile and 4 elements of each panel in
// registers, so that every number read from shared memory serves many products. Q, K and V pass through that a part
// at a time, widened, while the next part is on its way from memory.

#define EACH (ROWS / 8)
#define DEPTH 16                           // elements in a part of Q and K
#define TOKENS (PANELS > 2 ? 8 : 16)       // in a part of V
#define V_OCTETS (TOKENS * PANELS * 8)
#define V_LOADS ((V_OCTETS + THREADS - 1) / THREADS)
#define PITCH (ROWS / 4 + 1)               // odd, against bank conflicts
#define SPREAD(to, from) { const float4 four = from; (to)[0] = four.x, (to)[1] = four.y, (to)[2] = four.z, (to)[3] = four.w; }

DEVICE float4 gathered(const float* x) {
  float4 four;
  four.x = x[0], four.y = x[1], four.z = x[2], four.w = x[3];
  return four;
}

// Zeros where there is no head, or past its end.
DEVICE Octet octet_or_zeros(const int type, GLOBAL const u8* head, int octet) {
  const Octet zeros = {{0, 0, 0, 0}, 0};
  if (!head || octet >= HEAD_SIZE / 8) return zeros;
  return load_octet(type, head, octet);
}

DEVICE void widen_octet(const int type, Octet octet, int index, float* x) {
  unpack(type, octet, index, x);
  UNROLL for (int e = 0; e < 8; e++) x[e] *= scale_of(type, octet);
}

DEVICE void load_query(GLOBAL const u8* head, int octet, float* x) {
  if (IO_TYPE != F32) {
    unpack(IO_TYPE, octet_or_zeros(IO_TYPE, head, octet), octet, x);
  } else {
    UNROLL for (int e = 0; e < 8; e++) x[e] = 0.f;
    UNROLL for (int h = 0; h < 2; h++)
      if (octet < HEAD_SIZE / 8) SPREAD(x + 4 * h, ((GLOBAL const float4*)head)[2 * octet + h])
  }
}

KERNEL(THREADS) prefill_split(PREFILL_PARAMETERS) {
  SHARED float4 part[512], weights[16 * PITCH];
  LOCAL float4* const maxima = weights;  // 16 for each row, which are done with before the weights come
  LOCAL float *const keys_part = (LOCAL float*)part, *const queries_part = keys_part + DEPTH * KEYS;
  const int crew = THREAD / 16, lane = THREAD % 16, own = THREAD % 64, half_part = THREAD / 64;
  const Call call = THIS_CALL;
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();
  const Item item = item_at(call, GROUP_X);
  const Reach reach = reach_of(call, item);
  const Cache k_cache = CACHE(K_TYPE, k), v_cache = CACHE(V_TYPE, v);
  GLOBAL const u8* const query = q_of(call, item, own % ROWS);

  float sums[EACH][4 * PANELS], top[EACH], total[EACH];
  UNROLL for (int r = 0; r < EACH; r++) {
    top[r] = LOWEST, total[r] = 0.f;
    UNROLL for (int e = 0; e < 4 * PANELS; e++) sums[r][e] = 0.f;
  }

  for (Step step = first_step(call, item, reach); step.start < reach.end; step = step_after(call, reach, step)) {
    // A thread's scores are of the tokens lane, lane + 16 and so on, which therefore lie together in a part.
    const int token = step.start + own / 4 + own % 4 * 16;
    GLOBAL const u8* const key = is_wanted(reach, token) ? token_of(call, item, k_cache, token) : 0;
    float scores[EACH][4], asked[8], x[8], y[4];
    UNROLL for (int r = 0; r < EACH; r++) scores[r][0] = scores[r][1] = scores[r][2] = scores[r][3] = 0.f;
    Octet held = octet_or_zeros(K_TYPE, key, half_part);
    load_query(query, half_part, asked);
    _Pragma("unroll 1") for (int done = 0; done < HEAD_SIZE / 8; done += DEPTH / 8) {
      widen_octet(K_TYPE, held, done + half_part, x);
      SYNC();
      UNROLL for (int e = 0; e < 8; e++) keys_part[(8 * half_part + e) * KEYS + own] = x[e], queries_part[(8 * half_part + e) * 64 + own] = asked[e];
      SYNC();
      held = octet_or_zeros(K_TYPE, key, done + DEPTH / 8 + half_part);
      load_query(query, done + DEPTH / 8 + half_part, asked);
      UNROLL for (int e = 0; e < DEPTH; e++) {
        SPREAD(y, part[e * 16 + lane]);
        UNROLL for (int r = 0; r < EACH; r += 4) SPREAD(x + r, part[(DEPTH + e) * 16 + (crew * EACH + r) / 4]);
        UNROLL for (int r = 0; r < EACH; r++)
          UNROLL for (int t = 0; t < 4; t++) scores[r][t] += x[r] * y[t];
      }
    }

    Octet values[V_LOADS];
#define LOAD_VALUES(done)                                                                                   \
    UNROLL for (int i = 0; i < V_LOADS; i++) {                                                              \
      const int octet = THREAD + i * THREADS, at = step.start + (done) + octet / (8 * PANELS);              \
      const int is_read = (done) < KEYS && octet < V_OCTETS && (!step.is_edge || is_wanted(reach, at));     \
      values[i] = octet_or_zeros(V_TYPE, is_read ? token_of(call, item, v_cache, at) : 0, octet % (8 * PANELS)); \
    }
    LOAD_VALUES(0)

    UNROLL for (int r = 0; r < EACH; r++) {
      float highest = top[r];
      UNROLL for (int t = 0; t < 4; t++) {
        const int seen = step.start + lane + 16 * t;
        float score = score_of(scores[r][t], scale, soft_cap);
        if (step.is_edge && !is_seen(position_of(call, item, crew * EACH + r), seen, item.length)) score = HIDDEN;
        else if (MASK && step.is_edge) score = masked(score, biases_of(call, item, crew * EACH + r)[seen]);
        scores[r][t] = score, highest = fmaxf(highest, score);
      }
      ((LOCAL float*)maxima)[(crew * EACH + r) * 16 + lane] = highest;
    }
    SYNC();
    UNROLL for (int r = 0; r < EACH; r++) {
      float raised = LOWEST;
      UNROLL for (int i = 0; i < 4; i++) {
        SPREAD(y, maxima[(crew * EACH + r) * 4 + i]);
        raised = fmaxf(fmaxf(raised, fmaxf(y[0], y[1])), fmaxf(y[2], y[3]));
      }
      const float shrink = fast_exp2(top[r] - raised);
      top[r] = raised, total[r] *= shrink;
      UNROLL for (int e = 0; e < 4 * PANELS; e++) sums[r][e] *= shrink;
      UNROLL for (int t = 0; t < 4; t++) scores[r][t] = fast_exp2(scores[r][t] - raised), total[r] += scores[r][t];
    }

    _Pragma("unroll 1") for (int done = 0; done < KEYS; done += TOKENS) {
      SYNC();
      if (done % 16 == 0) {  // each thread's next weight comes to the front, since registers take no index
        UNROLL for (int r = 0; r < EACH; r++) x[r] = scores[r][0], scores[r][0] = scores[r][1], scores[r][1] = scores[r][2], scores[r][2] = scores[r][3];
        UNROLL for (int r = 0; r < EACH; r += 4) weights[lane * PITCH + (crew * EACH + r) / 4] = gathered(x + r);
      }
      UNROLL for (int i = 0; i < V_LOADS; i++) {
        const int octet = THREAD + i * THREADS;
        widen_octet(V_TYPE, values[i], octet % (8 * PANELS), x);
        if (octet < V_OCTETS) part[2 * octet] = gathered(x), part[2 * octet + 1] = gathered(x + 4);
      }
      SYNC();
      LOAD_VALUES(done + TOKENS)
      UNROLL for (int t = 0; t < TOKENS; t++) {
        UNROLL for (int r = 0; r < EACH; r += 4) SPREAD(x + r, weights[(done % 16 + t) * PITCH + (crew * EACH + r) / 4]);
        UNROLL for (int p = 0; p < PANELS; p++) {
          SPREAD(y, part[(t * PANELS + p) * 16 + lane]);
          UNROLL for (int r = 0; r < EACH; r++)
            UNROLL for (int e = 0; e < 4; e++) sums[r][4 * p + e] += x[r] * y[e];
        }
      }
    }
  }

  SYNC();
  UNROLL for (int r = 0; r < EACH; r++) ((LOCAL float*)maxima)[(crew * EACH + r) * 16 + lane] = total[r];
  SYNC();
  UNROLL for (int r = 0; r < EACH; r++) {
    const int row = crew * EACH + r, type = splits > 1 ? V_TYPE : IO_TYPE;
    if (is_spare(call, item, row)) continue;
    float sum = 0.f;
    for (int i = 0; i < 16; i++) sum += ((LOCAL float*)maxima)[row * 16 + i];
    const float factor = closing_scale(call, item, row, top[r], sum, lane == 0);
    GLOBAL u8* const target = target_of(call, item, row);
    UNROLL for (int p = 0; p < PANELS; p++) {
      float y[4];
      UNROLL for (int e = 0; e < 4; e++) y[e] = sums[r][4 * p + e] * factor;
      uint2 pairs;
      pairs.x = to_half(type, y[0]) | (u32)to_half(type, y[1]) << 16, pairs.y = to_half(type, y[2]) | (u32)to_half(type, y[3]) << 16;
      if (64 * p + 4 * lane >= HEAD_SIZE) continue;
      if (type == F32) ((GLOBAL float4*)target)[16 * p + lane] = gathered(y);
      else ((GLOBAL uint2*)target)[16 * p + lane] = pairs;
    }
  }
}
