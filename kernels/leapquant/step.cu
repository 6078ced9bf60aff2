// Decode and verify, on a grid of (HEADS, requests). They read the blob, and append a pending record for each token.

#define UPDATE_LOADS ((MOST_TERMS + 7) / 8)
#define RESIDENT_STEPS (TOKENS <= 4 ? 4 : 2)

// The old state's row THREAD times each vector. `inputs` has element THREAD of each.
DEVICE void multiply_state(LOCAL float* exchange_room, LOCAL StepRoom* room, GLOBAL const u8* blob, Share* share, const float* inputs,
                           float* products) {
  const int terms = RANK + share->cursor;
  uint4 updates[UPDATE_LOADS], keys[4];
  load_key(blob, THREAD / 4, terms, keys);
  UNROLL for (int i = 0; i < UPDATE_LOADS; i++)
    if (8 * i + THREAD / 16 < terms) {
      GLOBAL const uint4* from = AT(const uint4, blob, update_at(8 * i + THREAD / 16)) + THREAD % 16;
#if ON_TENSOR_CORES
      asm volatile("cp.async.cg.shared.global [%0],[%1],16;" ::"r"((u32)__cvta_generic_to_shared(room->updates + i * SIZE + THREAD)), "l"(from));
#else
      updates[i].x = from->x, updates[i].y = from->y, updates[i].z = from->z, updates[i].w = from->w;  // HIP would spill a copy of the whole
#endif
    }
  const float decay = THREAD >= RANK && THREAD < terms ? AT(const float, blob, RECORD_DECAYS)[THREAD - RANK] : 0.f;
  LET_NEXT_KERNEL_START();
  UNROLL for (int x = 0; x < VECTORS; x++) share_vector(room, x, inputs[x]), set_vector(room->scaled[x], inputs[x] * share->column_scale);
  SYNC();

  multiply_residual(exchange_room, room, share, products);  // while the records are on their way
  multiply_vectors(exchange_room, room);
  for (int first = 0; first < terms; first += 32) {
    weigh_terms(exchange_room, room, keys, first, terms);
    load_key(blob, first + 32 + THREAD / 4, terms, keys);
  }
  if (THREAD < MOST_TERMS) room->kept[THREAD] = exponential(decay);
#if ON_TENSOR_CORES
  asm volatile("cp.async.wait_all;" ::: "memory");
#else
  UNROLL for (int i = 0; i < UPDATE_LOADS; i++)
    if (8 * i + THREAD / 16 < terms) room->updates[i * SIZE + THREAD] = updates[i];
#endif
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

RESIDENT_KERNEL(SIZE, RESIDENT_STEPS) leapquant_step(POOL_PARAMETERS, u64 offset, GLOBAL const int* slots, TOKEN_PARAMETERS, LAYER_PARAMETERS) {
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
