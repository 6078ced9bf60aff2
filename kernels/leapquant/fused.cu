// A layer's whole step in one launch: a causal convolution with SiLU, the delta rule, and a gated RMS norm.
//
//   rows      IO_TYPE [token][q, k, v, z]
//   gates     IO_TYPE [token][b, a]
//   taps      IO_TYPE [CHANNELS][TAPS], the oldest first
//   norm      f32 [SIZE]
//   arrivals  i32 [requests][KEY_HEADS], zeros, which it leaves as zeros
//
// The convolution's state holds the two inputs before the last step, and then that step's. So the three that count start
// at accepted - 1, and a rejected draft is forgotten.

// One channel: its last three inputs, and then the new ones.
typedef struct { float x[TAPS - 1 + TOKENS]; uint2 taps; } Channel;

DEVICE Channel channel_of(GLOBAL const u16* history, int skipped, GLOBAL const u16* rows, int stride, Run run, GLOBAL const uint2* taps,
                          int index) {
  Channel channel;
  UNROLL for (int i = 0; i < TAPS - 1; i++) channel.x[i] = from_half(IO_TYPE, history[(skipped + i) * CHANNELS + index], 0);
  UNROLL for (int t = 0; t < TOKENS; t++) channel.x[TAPS - 1 + t] = element_of(rows, stride, run, t, index);
  channel.taps = taps[index];
  return channel;
}

DEVICE float convolved(const Channel* channel, int t) {
  float sum = 0.f;
  UNROLL for (int i = 0; i < TAPS; i++) sum = fmaf(from_half(IO_TYPE, i < 2 ? channel->taps.x : channel->taps.y, i % 2), channel->x[t + i], sum);
  return from_half(IO_TYPE, to_half(IO_TYPE, sum * sigmoid(sum)), 0);
}

DEVICE void remember(GLOBAL u16* history, const Channel* channel, int count, int index) {
  UNROLL for (int i = 0; i < TAPS - 2 + TOKENS; i++)
    if (i < TAPS - 2 + count) history[i * CHANNELS + index] = to_half(IO_TYPE, channel->x[i + 1]);
}

RESIDENT_KERNEL(SIZE, RESIDENT_STEPS) leapquant_fused(
    POOL_PARAMETERS, u64 offset, GLOBAL const int* slots, GLOBAL const int* accepted, GLOBAL const u16* rows,
                             GLOBAL const u16* gates, int row_stride, int gate_stride, GLOBAL const uint2* taps, GLOBAL const float* norm,
                             float epsilon, int silu_gate, GLOBAL int* arrivals, LAYER_PARAMETERS) {
  SHARED StepRoom room;
  SHARED float squares[TOKENS][SIZE / 32];
  SHARED int is_last;
  EXCHANGE_ROOM(SIZE);
  const int head = GROUP_X, own = min(THREAD, TOKENS - 1);
  AWAIT_PREVIOUS_KERNEL();
  const int slot = slots[GROUP_Y], null = is_null(slot, pages), skipped = min(max(accepted[GROUP_Y] - 1, 0), HISTORY - TAPS + 1);
  const Run run = run_of(starts);
  fill_idle(out, run, head, null);
  if (null || run.count <= 0) return;

  GLOBAL u16* history = (GLOBAL u16*)blob_of(pool, page_bytes, offset, slot, 0) - HISTORY * CHANNELS;
  const int at[3] = {KEY_HEAD(head) * SIZE + THREAD, (KEY_HEADS + KEY_HEAD(head)) * SIZE + THREAD, (2 * KEY_HEADS + head) * SIZE + THREAD};
  Channel channels[3];
  float inputs[VECTORS], values[TOKENS], outputs[TOKENS], z[TOKENS];
  UNROLL for (int i = 0; i < 3; i++) channels[i] = channel_of(history, skipped, rows, row_stride, run, taps, at[i]);
  UNROLL for (int t = 0; t < TOKENS; t++) z[t] = element_of(rows, row_stride, run, t, at[2] + HEADS * SIZE);
  const float own_a = element_of(gates, gate_stride, run, own, HEADS + head), own_b = element_of(gates, gate_stride, run, own, head);
  const float weight = norm[THREAD];
  GLOBAL u8* blob = blob_of(pool, page_bytes, offset, slot, head);
  Share share;
  start_loading(blob, &share);
  set_gates(&room.tokens, own_a, own_b, a_log[head], dt_bias[head]);
  UNROLL for (int t = 0; t < TOKENS; t++)
    inputs[2 * t + 1] = convolved(&channels[0], t), inputs[2 * t] = convolved(&channels[1], t), values[t] = convolved(&channels[2], t);
  remember(history, &channels[2], run.count, at[2]);
  advance(exchange_room, &room, blob, &share, run.count, inputs, values, outputs);

  // Several heads read a key head's history, so the last of them to have done so moves it on.
  if (THREAD == 0) {
    GLOBAL int* arrived = arrivals + GROUP_Y * KEY_HEADS + KEY_HEAD(head);
    is_last = HEADS == KEY_HEADS || atomicAdd(arrived, 1) == HEADS / KEY_HEADS - 1;
    if (HEADS > KEY_HEADS && is_last) atomicAdd(arrived, -(HEADS / KEY_HEADS));
  }
  UNROLL for (int t = 0; t < TOKENS; t++) {
    const float sum = sum_of_32(exchange_room, outputs[t] * outputs[t]);
    if (THREAD % 32 == 0) squares[t][THREAD / 32] = sum;
  }
  SYNC();
  UNROLL for (int i = 0; i < 2; i++)
    if (is_last) remember(history, &channels[i], run.count, at[i]);
  UNROLL for (int t = 0; t < TOKENS; t++) {
    const float mean = (squares[t][0] + squares[t][1] + squares[t][2] + squares[t][3]) / SIZE;
    const float y = outputs[t] * rsqrtf(mean + epsilon) * weight * sigmoid(z[t]) * (silu_gate ? z[t] : 1.f);
    if (t < run.count) out_of(out, run, t, head)[THREAD] = to_half(IO_TYPE, y);
  }
}
