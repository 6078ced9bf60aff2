// The plain step on an f32 state, on a grid of (4 * HEADS, requests). Head h's state lies 4 * SIZE * SIZE * h into its slot.
// It starts from `slots`, and writes the state after token t to `targets`, i32 [requests][TOKENS], unless that is null:
// with drafts an engine must keep every one, since it does not yet know which will be accepted.

KERNEL(SIZE) delta_step(POOL_PARAMETERS, u64 offset, GLOBAL const int* slots, GLOBAL const int* targets, TOKEN_PARAMETERS,
                        LAYER_PARAMETERS) {
  SHARED Tokens tokens;
  EXCHANGE_ROOM(SIZE);
  const int head = GROUP_X / 4, row = GROUP_X % 4 * 32 + THREAD / 4, part = THREAD % 4;
  AWAIT_PREVIOUS_KERNEL();
  const int slot = slots[GROUP_Y], null = is_null(slot, pages);
  const Run run = run_of(starts);
  if (GROUP_X % 4 == 0) fill_idle(out, run, head, null);
  if (null) return;
  pool += offset + 4 * ((head * SIZE + row) * SIZE + 4 * part);

  float state[8][4], values[TOKENS], outputs[TOKENS], products[VECTORS];
  UNROLL for (int i = 0; i < 8; i++) spread(AT(const float4, pool, slot * page_bytes)[4 * i], state[i]);
  UNROLL for (int t = 0; t < TOKENS; t++) {
    values[t] = element_of(v, v_stride, run, t, head * SIZE + row);
    set_vector(tokens.vectors[2 * t], element_of(k, k_stride, run, t, KEY_HEAD(head) * SIZE + THREAD));
    set_vector(tokens.vectors[2 * t + 1], element_of(q, q_stride, run, t, KEY_HEAD(head) * SIZE + THREAD));
  }
  const int own = min(THREAD, TOKENS - 1);
  set_gates(&tokens, element_of(a, a_stride, run, own, head), element_of(b, b_stride, run, own, head), a_log[head], dt_bias[head]);
  LET_NEXT_KERNEL_START();
  SYNC();

  multiply_pairs(exchange_room, &tokens);
  UNROLL for (int x = 0; x < VECTORS; x++) {
    float sum = 0.f;
    UNROLL for (int i = 0; i < 8; i++) sum = dot4(state[i], tokens.vectors[x][PADDED(16 * i) / 4 + part], sum);
    products[x] = sum_of_four(exchange_room, sum);
  }
  SYNC();

  recur(&tokens, products, values, outputs);
  UNROLL for (int t = 0; t < TOKENS; t++) {
    if (t >= run.count) continue;
    const int target = targets[GROUP_Y * TOKENS + t];
    const float kept = exponential(tokens.decay[t]), update = values[t] * key_scale(&tokens, t);
    if (part == 0) out_of(out, run, t, head)[row] = to_half(IO_TYPE, outputs[t]);
    UNROLL for (int i = 0; i < 8; i++) {
      float key[4];
      spread(tokens.vectors[2 * t][PADDED(16 * i) / 4 + part], key);
      UNROLL for (int e = 0; e < 4; e++) state[i][e] = fmaf(update, key[e], kept * state[i][e]);
      if (!is_null(target, pages)) AT(float4, pool, target * page_bytes)[4 * i] = gathered(state[i]);
    }
  }
}
