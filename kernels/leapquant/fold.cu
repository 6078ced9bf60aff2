// Between a blob and the whole state, which 16 x 16 threads hold in registers, 8 x 8 elements each.

#define FOLD_THREADS 256
#define ACROSS (THREAD % 16)
#define DOWN (THREAD / 16)
#define PLACE(lane, e) (4 * (lane) + (e) % 4 + (e) / 4 * 64)  // a thread's row or column e: two runs of four
#define STAGED 16                                             // terms at a time
#define PART_PITCH (2 * SIZE / 4 + 1)

typedef struct {
  float4 scratch[16 * PART_PITCH];                        // staged terms, or each thread's part of two vectors
  float4 keys[RANK][SIZE / 4], values[RANK][SIZE / 4];    // W and U, and what converges to them
  float4 scales[2][SIZE / 4];
  float decays[RECORDS], remains[MOST_TERMS];
} FoldRoom;

DEVICE void read_eight(LOCAL const float4* vector, int lane, float* x) { spread(vector[lane], x), spread(vector[16 + lane], x + 4); }
DEVICE void write_eight(LOCAL float4* vector, int lane, const float* x) { vector[lane] = gathered(x), vector[16 + lane] = gathered(x + 4); }

DEVICE void add_outer(float s[8][8], LOCAL const float4* value, LOCAL const float4* key, const float sign) {
  float u[8], k[8];
  read_eight(value, DOWN, u), read_eight(key, ACROSS, k);
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int c = 0; c < 8; c++) s[r][c] = fmaf(sign * u[r], k[c], s[r][c]);
}

// The state after `count` records.
DEVICE void load_state(LOCAL FoldRoom* room, GLOBAL const u8* blob, int count, float s[8][8]) {
  const int terms = RANK + count;
  u32 residual[8][2];
  uint4 key, update;
  float row_scales[8], column_scales[8];
  if (THREAD < count) room->decays[THREAD] = AT(const float, blob, RECORD_DECAYS)[THREAD];
  UNROLL for (int h = 0; h < 2; h++) {
    spread(AT(const float4, blob, ROW_SCALES)[16 * h + DOWN], row_scales + 4 * h);
    spread(AT(const float4, blob, COLUMN_SCALES)[16 * h + ACROSS], column_scales + 4 * h);
    UNROLL for (int r = 0; r < 8; r++) residual[r][h] = AT(const u32, blob, RESIDUAL)[PLACE(DOWN, r) * SIZE / 4 + 16 * h + ACROSS];
  }
  key = AT(const uint4, blob, key_at(min(DOWN, terms - 1)))[ACROSS], update = AT(const uint4, blob, update_at(min(DOWN, terms - 1)))[ACROSS];
  SYNC();
  if (THREAD < terms) {  // what the later records leave of this term
    float sum = 0.f;
    for (int record = 0; record < count; record++) sum += record > THREAD - RANK ? room->decays[record] : 0.f;
    room->remains[THREAD] = exponential(sum);
  }
  SYNC();
  UNROLL for (int r = 0; r < 8; r++) {
    unpack_bytes(residual[r][0], s[r]), unpack_bytes(residual[r][1], s[r] + 4);
    UNROLL for (int c = 0; c < 8; c++) s[r][c] *= row_scales[r] * room->remains[0] * column_scales[c];
  }

  for (int first = 0; first < terms; first += STAGED) {
    LOCAL float4* own = room->scratch + DOWN * SIZE / 2 + 2 * ACROSS;
    float x[8];
    unpack_halves(key, x);
    own[0] = gathered(x), own[1] = gathered(x + 4);
    unpack_halves(update, x);
    UNROLL for (int e = 0; e < 8; e++) x[e] *= room->remains[min(first + DOWN, terms - 1)];
    own[SIZE / 4] = gathered(x), own[SIZE / 4 + 1] = gathered(x + 4);
    const int next = first + STAGED + DOWN;
    if (next < terms) key = AT(const uint4, blob, key_at(next))[ACROSS], update = AT(const uint4, blob, update_at(next))[ACROSS];
    SYNC();
    _Pragma("unroll 2") for (int i = 0; i < min(STAGED, terms - first); i++)
      add_outer(s, room->scratch + i * SIZE / 2 + SIZE / 4, room->scratch + i * SIZE / 2, 1.f);
    SYNC();
  }
}

// Each thread has its part of 8 elements of two vectors. Thread t gets all the parts of element t % SIZE of vector t / SIZE.
DEVICE float join_parts(LOCAL FoldRoom* room, float parts[2][8], const int by_rows, const int largest) {
  UNROLL for (int j = 0; j < 2; j++) write_eight(room->scratch + (by_rows ? ACROSS : DOWN) * PART_PITCH + j * SIZE / 4, by_rows ? DOWN : ACROSS, parts[j]);
  SYNC();
  float whole = 0.f;
  UNROLL for (int i = 0; i < 16; i++) {
    const float part = ((LOCAL const float*)room->scratch)[4 * i * PART_PITCH + THREAD];
    whole = largest ? fmaxf(whole, part) : whole + part;
  }
  return whole;
}

// values = S keys, or keys = S^T values.
DEVICE void multiply(LOCAL FoldRoom* room, float s[8][8], const int by_rows) {
  _Pragma("unroll 1") for (int first = 0; first < RANK; first += 2) {
    float parts[2][8], x[8];
    UNROLL for (int j = 0; j < 2; j++) {
      read_eight(by_rows ? room->keys[first + j] : room->values[first + j], by_rows ? ACROSS : DOWN, x);
      UNROLL for (int e = 0; e < 8; e++) {
        parts[j][e] = 0.f;
        UNROLL for (int i = 0; i < 8; i++) parts[j][e] = fmaf(by_rows ? s[e][i] : s[i][e], x[i], parts[j][e]);
      }
    }
    ((LOCAL float*)(by_rows ? room->values[first] : room->keys[first]))[THREAD] = join_parts(room, parts, by_rows, 0);
    SYNC();
  }
}

// One wave's work. OpenCL has no sub-groups, so there the other threads come along for the barriers.
#ifdef __OPENCL_VERSION__
#define FIRST_WAVE 1
#else
#define FIRST_WAVE (THREAD < 32)
#endif
DEVICE void read_four(LOCAL const float4* vector, float* x) {
  x[0] = x[1] = x[2] = x[3] = 0.f;
  if (THREAD < 32) spread(vector[THREAD], x);
}
DEVICE float dot_of(LOCAL float* exchange_room, const float* x, const float* y) {
  return sum_of_32(exchange_room, fmaf(x[0], y[0], x[1] * y[1]) + fmaf(x[2], y[2], x[3] * y[3]));
}
DEVICE float peak_of(LOCAL float* exchange_room, const float* x) {
  return largest_of_32(exchange_room, fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3]))));
}

// Gram-Schmidt, projecting twice. A column that the second pass shrinks by half was rounding noise, and becomes zero.
// All else waits for this, so a pass takes its products together and not in turn: done twice, that is as accurate.
DEVICE void orthonormalise(LOCAL float* exchange_room, LOCAL FoldRoom* room) {
  if (FIRST_WAVE) {
    float x[RANK][4], along[RANK];
    UNROLL for (int j = 0; j < RANK; j++) {
      read_four(room->values[j], x[j]);
      const float peak = peak_of(exchange_room, x[j]), lift = peak < 1e-30f ? 1e20f : peak > 1e30f ? 1e-20f : 1.f;
      UNROLL for (int e = 0; e < 4; e++) x[j][e] = x[j][e] * lift * fast_reciprocal(peak * lift);
    }
    UNROLL for (int j = 0; j < RANK; j++) {
      UNROLL for (int pass = 0; pass < 2; pass++) {
        UNROLL for (int i = 0; i < j + pass; i++) along[i] = dot_of(exchange_room, x[j], x[i]);
        UNROLL for (int i = 0; i < j; i++)
          UNROLL for (int e = 0; e < 4; e++) x[j][e] = fmaf(-along[i], x[i][e], x[j][e]);
      }
      float square = along[j];
      UNROLL for (int i = 0; i < j; i++) square = fmaf(-along[i], along[i], square);
      const int sound = square > 1e-36f && 4 * square >= along[j];  // and so no NaN
      UNROLL for (int e = 0; e < 4; e++) x[j][e] = sound ? x[j][e] * rsqrtf(square) : 0.f;
      if (THREAD < 32) room->values[j][THREAD] = gathered(x[j]);
    }
  }
  SYNC();
}

// From the stored W where the blob has one, else from a fixed pattern.
DEVICE void start_keys(LOCAL float* exchange_room, LOCAL FoldRoom* room, GLOBAL const u8* blob, const int warm) {
  for (int first = 0; first < RANK; first += FOLD_THREADS / 32) {
    const int j = min(first + THREAD / 32, RANK - 1), lane = THREAD % 32;
    float x[4];
    UNROLL for (int e = 0; e < 4; e++) x[e] = warm ? widen(AT(const u16, blob, key_at(j))[4 * lane + e]) : 0.f;
    if (peak_of(exchange_room, x) == 0.f)
      UNROLL for (int e = 0; e < 4; e++) x[e] = ((4 * lane + e) * (2 * j + 3) + 7 * j + 1) % 17 - 8;
    if (first + THREAD / 32 < RANK) room->keys[j][lane] = gathered(x);
  }
  SYNC();
}

DEVICE void round_and_store(LOCAL float* factor, GLOBAL u16* stored) {
  for (int i = THREAD; i < RANK * SIZE; i += FOLD_THREADS) factor[i] = widen(stored[i] = saturated(factor[i]));
}

// Three rounds of subspace iteration find the state's strongest directions. What they leave is smoothed and rounded.
DEVICE void fold(LOCAL float* exchange_room, LOCAL FoldRoom* room, float s[8][8], GLOBAL u8* blob) {
  _Pragma("unroll 1") for (int round = 0; round < 3; round++) {
    multiply(room, s, 1);
    orthonormalise(exchange_room, room);
    multiply(room, s, 0);
  }
  round_and_store((LOCAL float*)room->keys, AT(u16, blob, COMPENSATOR_KEYS));
  round_and_store((LOCAL float*)room->values, AT(u16, blob, COMPENSATOR_VALUES));
  SYNC();
  _Pragma("unroll 1") for (int j = 0; j < RANK; j++) add_outer(s, room->values[j], room->keys[j], -1.f);

  float parts[2][8], inverse[8];
  UNROLL for (int c = 0; c < 8; c++) {
    parts[0][c] = parts[1][c] = 0.f;
    UNROLL for (int r = 0; r < 8; r++) parts[0][c] = fmaf(fabsf(s[r][c]), 1.f / SIZE, parts[0][c]);
  }
  const float column_scale = fmaxf(sqrtf(join_parts(room, parts, 0, 0)), 1e-6f);
  if (THREAD < SIZE) AT(float, blob, COLUMN_SCALES)[THREAD] = column_scale, ((LOCAL float*)room->scales[0])[THREAD] = 1.f / column_scale;
  SYNC();
  read_eight(room->scales[0], ACROSS, inverse);
  UNROLL for (int r = 0; r < 8; r++) {
    parts[0][r] = 0.f;
    UNROLL for (int c = 0; c < 8; c++) parts[0][r] = fmaxf(parts[0][r], fabsf(s[r][c] *= inverse[c]));
  }
  const float row_scale = join_parts(room, parts, 1, 1) / 127;
  if (THREAD < SIZE) AT(float, blob, ROW_SCALES)[THREAD] = row_scale, ((LOCAL float*)room->scales[1])[THREAD] = row_scale > 1e-37f ? 1.f / row_scale : 0.f;
  SYNC();

  // Nothing needs clamping: 127 is the row's peak.
  read_eight(room->scales[1], DOWN, inverse);
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int h = 0; h < 2; h++) {
      u32 word = 0;
      UNROLL for (int e = 0; e < 4; e++) word |= (bits_from_float(fmaf(s[r][4 * h + e], inverse[r], ROUNDER)) & 255u) << 8 * e;
      AT(u32, blob, RESIDUAL)[PLACE(DOWN, r) * SIZE / 4 + 16 * h + ACROSS] = word;
    }
  if (THREAD == 0) set_header(blob, 0, 0);
}

// Commits the accepted records of all the layers of one KV-cache group, and folds each blob whose window is full.
// A request has another slot in another group, so one launch must never cover two. `offsets` is i64 [layers].
// Most steps fold little, so a work-group looks at up to FOLD_THREADS blobs at once, and then folds those that are due.
// A request's blobs fall due together, so they are dealt round the work-groups.
RESIDENT_KERNEL(FOLD_THREADS, 2) leapquant_normalize(POOL_PARAMETERS, GLOBAL const u64* offsets, GLOBAL const int* slots, GLOBAL const int* accepted,
                                int requests, int layers) {
  SHARED FoldRoom room;
  SHARED u64 places[FOLD_THREADS];
  SHARED int counts[FOLD_THREADS], due;
  EXCHANGE_ROOM(FOLD_THREADS);
  if (THREAD == 0) due = 0;
  SYNC();
  AWAIT_PREVIOUS_KERNEL();
  const int index = GROUP_X + THREAD * GROUPS_X, layer = index / HEADS % layers, request = index / HEADS / layers;
  if (request < requests && !is_null(slots[request], pages)) {
    GLOBAL u8* blob = blob_of(pool, page_bytes, offsets[layer], slots[request], index % HEADS);
    const int count = committed(header_of(blob), accepted[request]);
    if (count < WINDOW) set_header(blob, count, 0);
    else {
      const int turn = atomicAdd(&due, 1);
      places[turn] = blob - pool, counts[turn] = count;
    }
  }
  SYNC();
  for (int turn = 0; turn < due; turn++) {
    float s[8][8];
    GLOBAL u8* blob = pool + places[turn];
    load_state(&room, blob, counts[turn], s);
    start_keys(exchange_room, &room, blob, 1);
    fold(exchange_room, &room, s, blob);
  }
}

// Both are on a grid of (HEADS, requests), and `states` is f32 [requests][HEADS][SIZE][SIZE].
#define OWN_STATE(r, h) states[(((u64)GROUP_Y * HEADS + GROUP_X) * SIZE + PLACE(DOWN, r)) * (SIZE / 4) + 16 * (h) + ACROSS]

// For a prompt's chunk to start from. Pending records do not count, and a null slot gives zeros.
RESIDENT_KERNEL(FOLD_THREADS, 2) leapquant_materialize(POOL_PARAMETERS, u64 offset, GLOBAL const int* slots, GLOBAL float4* states) {
  SHARED FoldRoom room;
  AWAIT_PREVIOUS_KERNEL();
  float s[8][8];
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int c = 0; c < 8; c++) s[r][c] = 0.f;
  if (!is_null(slots[GROUP_Y], pages)) {
    GLOBAL const u8* blob = blob_of(pool, page_bytes, offset, slots[GROUP_Y], GROUP_X);
    load_state(&room, blob, header_of(blob).cursor, s);
  }
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int h = 0; h < 2; h++) OWN_STATE(r, h) = gathered(s[r] + 4 * h);
}

RESIDENT_KERNEL(FOLD_THREADS, 2) leapquant_store(POOL_PARAMETERS, u64 offset, GLOBAL const int* slots, GLOBAL const float4* states) {
  SHARED FoldRoom room;
  EXCHANGE_ROOM(FOLD_THREADS);
  AWAIT_PREVIOUS_KERNEL();
  if (is_null(slots[GROUP_Y], pages)) return;
  GLOBAL u8* blob = blob_of(pool, page_bytes, offset, slots[GROUP_Y], GROUP_X);
  float s[8][8];
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int h = 0; h < 2; h++) spread(OWN_STATE(r, h), s[r] + 4 * h);
  start_keys(exchange_room, &room, blob, 0);
  fold(exchange_room, &room, s, blob);
}
