// Decode and verify, on a grid of (HEADS, requests). They read the blob, and append a pending record for each token.

#define UPDATE_LOADS ((MOST_TERMS * SIZE / 8 + SIZE - 1) / SIZE)
#define WEIGHTS ((VECTORS + 3) / 4 * 4)

typedef struct {
  Tokens tokens;
  float4 scaled[VECTORS][PADDED(SIZE) / 4];  // the vectors times the column scales
  uint4 updates[MOST_TERMS * SIZE / 8];
  float4 weights[MOST_TERMS][WEIGHTS / 4];  // each term's key times each vector
  float kept[MOST_TERMS];                   // what each term leaves of all that is older
} StepRoom;

// A thread's share of the blob. Four threads hold four rows of Z, and one term's key.
typedef struct { uint4 residual[4][2], key[4]; float row_scale, column_scale; int cursor; } Share;

DEVICE void load_key(GLOBAL const u8* blob, int term, int terms, uint4* key) {
  UNROLL for (int i = 0; i < 4; i++)
    if (term < terms) key[i] = AT(const uint4, blob, key_at(term))[4 * i + THREAD % 4];
}

// The header goes first, since the records wait for it.
DEVICE void start_loading(GLOBAL const u8* blob, Share* share) {
  share->cursor = header_of(blob).cursor;
  share->row_scale = AT(const float, blob, ROW_SCALES)[THREAD], share->column_scale = AT(const float, blob, COLUMN_SCALES)[THREAD];
  UNROLL for (int r = 0; r < 4; r++)
    UNROLL for (int c = 0; c < 2; c++) share->residual[r][c] = AT(const uint4, blob, RESIDUAL)[(THREAD / 4 * 4 + r) * 8 + 4 * c + THREAD % 4];
}

// The old state's row THREAD times each vector. `inputs` has element THREAD of each.
DEVICE void multiply_state(LOCAL float* exchange_room, LOCAL StepRoom* room, GLOBAL const u8* blob, Share* share, const float* inputs,
                           float* products) {
  const int terms = RANK + share->cursor, part = THREAD % 4;
  uint4 updates[UPDATE_LOADS];
  UNROLL for (int i = 0; i < UPDATE_LOADS; i++)
    if (8 * i + THREAD / 16 < terms) updates[i] = AT(const uint4, blob, update_at(8 * i + THREAD / 16))[THREAD % 16];
  load_key(blob, THREAD / 4, terms, share->key);
  const float decay = THREAD >= RANK && THREAD < terms ? AT(const float, blob, RECORD_DECAYS)[THREAD - RANK] : 0.f;
  LET_NEXT_KERNEL_START();
  UNROLL for (int x = 0; x < VECTORS; x++) {
    set_vector(room->tokens.vectors[x], inputs[x]);
    set_vector(room->scaled[x], inputs[x] * share->column_scale);
  }
  SYNC();

  // Z, while the records are on their way.
  float sums[VECTORS][4];
  UNROLL for (int x = 0; x < VECTORS; x++) sums[x][0] = sums[x][1] = sums[x][2] = sums[x][3] = 0.f;
  UNROLL for (int i = 0; i < 8; i++) {
    float z[4][4];
    UNROLL for (int r = 0; r < 4; r++) {
      const uint4 words = share->residual[r][i / 4];
      unpack_bytes(i % 4 == 0 ? words.x : i % 4 == 1 ? words.y : i % 4 == 2 ? words.z : words.w, z[r]);
    }
    UNROLL for (int x = 0; x < VECTORS; x++) {
      const float4 y = room->scaled[x][PADDED(16 * part) / 4 + i / 4 * (PADDED(64) / 4) + i % 4];
      UNROLL for (int r = 0; r < 4; r++) sums[x][r] = dot4(z[r], y, sums[x][r]);
    }
  }
  UNROLL for (int x = 0; x < VECTORS; x++) {  // each thread keeps one of the four rows, and gives away the others
    const float* s = sums[x];
    const float low = (part & 1 ? s[1] : s[0]) + EXCHANGE(part & 1 ? s[0] : s[1], 1);
    const float high = (part & 1 ? s[3] : s[2]) + EXCHANGE(part & 1 ? s[2] : s[3], 1);
    products[x] = (part & 2 ? high : low) + EXCHANGE(part & 2 ? low : high, 2);
  }
  multiply_pairs(exchange_room, &room->tokens);

  if (THREAD < MOST_TERMS) room->kept[THREAD] = exponential(decay);
  UNROLL for (int i = 0; i < UPDATE_LOADS; i++)
    if (8 * i + THREAD / 16 < terms) room->updates[i * SIZE + THREAD] = updates[i];
  for (int first = 0; first < terms; first += 32) {
    const int term = first + THREAD / 4;
    float dots[VECTORS];
    UNROLL for (int x = 0; x < VECTORS; x++) dots[x] = 0.f;
    if (term < terms)
      UNROLL for (int i = 0; i < 4; i++) {
        float key[8];
        unpack_halves(share->key[i], key);
        UNROLL for (int x = 0; x < VECTORS; x++) {
          LOCAL const float4* y = room->tokens.vectors[x] + PADDED(32 * i) / 4 + 2 * part;
          dots[x] = dot4(key + 4, y[1], dot4(key, y[0], dots[x]));
        }
      }
    load_key(blob, term + 32, terms, share->key);
    UNROLL for (int x = 0; x < VECTORS; x++) {
      const float dot = sum_of_four(exchange_room, dots[x]);
      if (term < terms && part == 0) ((LOCAL float*)room->weights[term])[x] = dot;
    }
  }
  SYNC();

  float remains = 1.f, newer[VECTORS];
  UNROLL for (int x = 0; x < VECTORS; x++) newer[x] = 0.f;
  _Pragma("unroll 4") for (int term = terms - 1; term >= 0; term--) {
    const float update = remains * widen(((LOCAL const u16*)room->updates)[term * SIZE + THREAD]);
    float weights[WEIGHTS];
    UNROLL for (int i = 0; i < WEIGHTS / 4; i++) spread(room->weights[term][i], weights + 4 * i);
    UNROLL for (int x = 0; x < VECTORS; x++) newer[x] = fmaf(update, weights[x], newer[x]);
    remains *= room->kept[term];
  }
  UNROLL for (int x = 0; x < VECTORS; x++) products[x] = fmaf(products[x], remains * share->row_scale, newer[x]);
}

// Gives element THREAD of each token's output.
DEVICE void advance(LOCAL float* exchange_room, LOCAL StepRoom* room, GLOBAL u8* blob, Share* share, int count, const float* inputs,
                    float* values, float* outputs) {
  float products[VECTORS];
  multiply_state(exchange_room, room, blob, share, inputs, products);
  recur(&room->tokens, products, values, outputs);
  const int pending = min(min(count, TOKENS), RECORDS - share->cursor);
  UNROLL for (int t = 0; t < TOKENS; t++) {
    if (t >= pending) continue;
    const int term = RANK + share->cursor + t;
    AT(u16, blob, key_at(term))[THREAD] = narrow(inputs[2 * t] * key_scale(&room->tokens, t));
    AT(u16, blob, update_at(term))[THREAD] = saturated(values[t]);
  }
  if (THREAD < pending) AT(float, blob, RECORD_DECAYS)[share->cursor + THREAD] = room->tokens.decay[THREAD];
  if (THREAD == 0) set_header(blob, share->cursor, pending);
}

KERNEL(SIZE) leapquant_step(POOL_PARAMETERS, u64 offset, GLOBAL const int* slots, TOKEN_PARAMETERS, LAYER_PARAMETERS) {
  SHARED StepRoom room;
  EXCHANGE_ROOM(SIZE);
  const int head = GROUP_X, own = min(THREAD, TOKENS - 1);
  AWAIT_PREVIOUS_KERNEL();
  const int slot = slots[GROUP_Y], null = is_null(slot, pages);
  const Run run = run_of(starts);
  fill_idle(out, run, head, null);
  if (null || run.count <= 0) return;

  float inputs[VECTORS], values[TOKENS], outputs[TOKENS];
  UNROLL for (int t = 0; t < TOKENS; t++) {
    inputs[2 * t] = element_of(k, k_stride, run, t, KEY_HEAD(head) * SIZE + THREAD);
    inputs[2 * t + 1] = element_of(q, q_stride, run, t, KEY_HEAD(head) * SIZE + THREAD);
    values[t] = element_of(v, v_stride, run, t, head * SIZE + THREAD);
  }
  const float own_a = element_of(a, a_stride, run, own, head), own_b = element_of(b, b_stride, run, own, head);
  GLOBAL u8* blob = blob_of(pool, page_bytes, offset, slot, head);
  Share share;
  start_loading(blob, &share);
  set_gates(&room.tokens, own_a, own_b, a_log[head], dt_bias[head]);
  advance(exchange_room, &room, blob, &share, run.count, inputs, values, outputs);
  UNROLL for (int t = 0; t < TOKENS; t++)
    if (t < run.count) out_of(out, run, t, head)[THREAD] = to_half(IO_TYPE, outputs[t]);
}
