// LeapQuant: a Gated DeltaNet state kept as int8, a low-rank compensator and a window of recent updates.
//
// For each token, with q and k normalised and S a value head's f32 [SIZE][SIZE] state, a key's elements fastest:
//     S = e^g S;  u = beta (v - S k);  S = S + u k^T;  o = S q
// A record is (k, u, g), which replays the update. A blob holds S = Z * row scale * column scale + U W^T, then the records
// before its cursor, which count, and then pending ones, which count once `leapquant_normalize` has accepted them.
//
//   pool      bytes. Head h's blob in slot s lies at offset + s * page_bytes + h * BLOB_BYTES, 16-byte aligned.
//             The convolution's state, IO_TYPE [HISTORY][CHANNELS], ends where the first blob begins.
//   slots     i32 [requests]. One that is not from 1 to pages - 1 is null, and is neither read nor written.
//   starts    i32 [requests + 1], of each request's tokens. Any past its first TOKENS give NaN.
//   accepted  i32 [requests], how many of the last step's tokens were kept: 1, plus any drafts.
//   q, k      IO_TYPE [token][KEY_HEADS][SIZE]
//   v, out    IO_TYPE [token][HEADS][SIZE]
//   a, b      IO_TYPE [token][HEADS]. Each input's tokens lie its stride apart, in elements.
//   a_log, dt_bias   f32 [HEADS]

#define SIZE 128
#define CHANNELS ((2 * KEY_HEADS + HEADS) * SIZE)
#define TAPS 4
#define HISTORY (TAPS - 1 + RECORDS - WINDOW)
#define LOG2_E 1.44269504f
#define ROUNDER 12582912.f  // adding this 1.5 * 2^23 rounds to even, and leaves the integer in the low bits
#define POOL_PARAMETERS GLOBAL u8 *pool, u64 page_bytes, int pages

// The compensator's columns act as RANK records that are older than all others. Together they are a blob's terms.
#define MOST_TERMS (RANK + RECORDS)
DEVICE int key_at(int term) { return 2 * SIZE * term + (term < RANK ? COMPENSATOR_KEYS : RECORD_KEYS - 2 * SIZE * RANK); }
DEVICE int update_at(int term) { return 2 * SIZE * term + (term < RANK ? COMPENSATOR_VALUES : RECORD_UPDATES - 2 * SIZE * RANK); }
#define AT(type, blob, offset) ((GLOBAL type*)((blob) + (offset)))

DEVICE int is_null(int slot, int pages) { return slot <= 0 || slot >= pages; }
DEVICE GLOBAL u8* blob_of(GLOBAL u8* pool, u64 page_bytes, u64 offset, int slot, int head) {
  return pool + (offset + slot * page_bytes + head * BLOB_BYTES);
}

// A recycled block is not cleared, so a header may hold anything.
typedef struct { int cursor, pending; } Header;
DEVICE Header header_of(GLOBAL const u8* blob) {
  const uint2 words = *AT(const uint2, blob, HEADER);
  const int valid = words.x <= RECORDS && words.y <= RECORDS - words.x;
  const Header header = {valid ? (int)words.x : 0, valid ? (int)words.y : 0};
  return header;
}
DEVICE void set_header(GLOBAL u8* blob, int cursor, int pending) {
  uint2 words;
  words.x = cursor, words.y = pending;
  *AT(uint2, blob, HEADER) = words;
}
DEVICE int committed(Header header, int accepted) { return header.cursor + min(max(accepted, 0), header.pending); }

DEVICE float exponential(float x) { return fast_exp2(x * LOG2_E); }
DEVICE float sigmoid(float x) { return fast_reciprocal(1.f + exponential(-x)); }
DEVICE u16 saturated(float x) { return narrow(fminf(fmaxf(x, -65504.f), 65504.f)); }

// Four int8s. Converting an integer is slow, so each is dropped into the mantissa of 2^23, which is then subtracted.
DEVICE void unpack_bytes(u32 word, float* x) {
  word ^= 0x80808080u;
  UNROLL for (int e = 0; e < 4; e++) {
#if SM && !defined(__OPENCL_VERSION__)
    x[e] = float_from_bits(__byte_perm(word, 0x4b000000u, 0x7440 + e)) - 8388736.f;
#else
    x[e] = float_from_bits((word >> 8 * e & 255u) | 0x4b000000u) - 8388736.f;
#endif
  }
}
DEVICE void unpack_halves(uint4 words, float* x) {
  const u32 pairs[4] = {words.x, words.y, words.z, words.w};
  UNROLL for (int e = 0; e < 8; e++) x[e] = from_half(F16, pairs[e / 2], e % 2);
}
DEVICE void spread(float4 four, float* x) { x[0] = four.x, x[1] = four.y, x[2] = four.z, x[3] = four.w; }
DEVICE float4 gathered(const float* x) {
  float4 four;
  four.x = x[0], four.y = x[1], four.z = x[2], four.w = x[3];
  return four;
}

// Over 32 neighbouring threads, in a fixed order, so that a run repeats bit for bit. All threads must call it.
DEVICE float combined(LOCAL float* exchange_room, float x, const int largest) {
#ifdef __OPENCL_VERSION__
  SYNC();
  exchange_room[THREAD] = x;
  SYNC();
  x = 0.f;
  for (int i = 0; i < 32; i++) x = largest ? fmaxf(x, exchange_room[THREAD / 32 * 32 + i]) : x + exchange_room[THREAD / 32 * 32 + i];
#else
  UNROLL for (int step = 1; step < 32; step *= 2) x = largest ? fmaxf(x, EXCHANGE(x, step)) : x + EXCHANGE(x, step);
#endif
  return x;
}
DEVICE float sum_of_32(LOCAL float* exchange_room, float x) { return combined(exchange_room, x, 0); }
DEVICE float largest_of_32(LOCAL float* exchange_room, float x) { return combined(exchange_room, x, 1); }
