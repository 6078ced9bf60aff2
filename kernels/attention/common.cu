// Split-K attention: what decode and prefill share.
//
//   q          IO_TYPE [batch][queries][HEADS][HEAD_SIZE], by strides in elements that keep each head 16-byte aligned
//   k, v       in K_TYPE and V_TYPE, 16-byte aligned. A token of a head lies at
//                  outer * (its sequence, or with PAGE its page) + token * (its place in that) + head * (its KV head)
//              bytes. Unless STRIDED, the heads of a token and the tokens follow one another, and only `outer` is read.
//              `outer` is a multiple of 16, and the other two of the largest power of two, up to 16, in a head's size.
//              With LATENT, V is the first VALUE_SIZE elements of K, and `v` is not read.
//   lengths    i32 [batch], tokens in each sequence. They are read on the device, so a graph can be replayed.
//              If it is null, each sequence has `every_length`.
//   pages      i32 [batch][page_stride], with PAGE
//   mask       f16 [batch][queries][mask_stride], added to the scores, with MASK. The stride is a multiple of 16.
//   sinks      f32 [HEADS], a score that joins each head's softmax and has no value, with SINKS
//   out        IO_TYPE [batch][queries][HEADS][VALUE_SIZE]
//   workspace  16-bit [row][split][VALUE_SIZE] of normalised outputs, then f32 [row][split] of log2(denominator),
//              a row being one query of one head. Every split writes its share, so it needs no clearing.
//
// Query i sits at position length - queries + i. It sees no later token if CAUSAL, and none that is WINDOW or more
// behind it. A token that no query sees may hold anything, and a query that sees no token gives zeros.

#define F32 (-1)  // Q and the output only
#define FP8 2  // e4m3
#define Q8_0 3
#define Q4_0 4
#define HAS_SCALES(type) ((type) >= Q8_0)
#define BLOCK_BYTES(type) ((type) <= BF16 ? 64 : (type) == FP8 ? 32 : (type) == Q8_0 ? 34 : 18)  // of 32 elements
#define HEAD_BYTES(type) (HEAD_SIZE * BLOCK_BYTES(type) / 32)

// An fp8 is widened by moving its bits into an f16, which leaves it this many times too small.
#define UNPACKED_SCALE(type) ((type) == FP8 ? 256.f : 1.f)
DEVICE u32 fp8_pair(u32 high_bytes) { return (high_bytes >> 1 & 0x3f803f80u) | (high_bytes & 0x80008000u); }

#define SPLIT_PARAMETERS                                                                                            \
  GLOBAL const u8 *q, GLOBAL const u8 *k, GLOBAL const u8 *v, GLOBAL const int *lengths, GLOBAL const int *pages,    \
      GLOBAL const u16 *mask, GLOBAL u16 *workspace, u64 k_outer, u64 k_token, u64 k_head, u64 v_outer, u64 v_token, \
      u64 v_head, u32 q_outer, u32 q_query, u32 q_head, int page_stride, int mask_stride, int every_length,          \
      float scale, float soft_cap
#define IO_BYTES (IO_TYPE == F32 ? 4 : 2)

typedef struct { GLOBAL const u8* band; u64 outer, token, head; } Cache;

#define GQA (HEADS / KV_HEADS)
#define LOG2_E 1.44269504f
#define LOWEST (-1e30f)  // finite, so that a difference of maxima is never NaN
#define HIDDEN float_from_bits(0xff800000u)
#define F16_HIDDEN 0xfc00

DEVICE Cache cache_of(const int type, GLOBAL const u8* base, u64 outer, u64 token, u64 head, int sequence, int kv_head) {
  Cache cache;
  cache.outer = outer;
  cache.token = STRIDED ? token : KV_HEADS * HEAD_BYTES(type);
  cache.head = STRIDED ? head : HEAD_BYTES(type);
  cache.band = base + kv_head * cache.head + (PAGE ? 0 : sequence * outer);
  return cache;
}

#define PAGE_OR_1 (PAGE ? PAGE : 1)
DEVICE GLOBAL const int* page_entry(GLOBAL const int* pages, int page_stride, int sequence, u32 token) {
  return pages + (sequence * page_stride + min(token / PAGE_OR_1, (u32)page_stride - 1));
}
DEVICE GLOBAL const u8* locate(Cache cache, u32 page, u32 token) {
  return cache.band + (PAGE ? page * cache.outer + token % PAGE_OR_1 * cache.token : token * cache.token);
}

DEVICE int first_seen(int position) { return WINDOW ? max(position - WINDOW + 1, 0) : 0; }
DEVICE int last_seen(int position, int length) { return CAUSAL ? position : length - 1; }
DEVICE int is_seen(int position, int token, int length) {
  return token >= first_seen(position) && token <= last_seen(position, length);
}

// From a dot product to a score in units of log2.
DEVICE float score_of(float dot, float scale, float cap) {
  scale *= UNPACKED_SCALE(K_TYPE) * LOG2_E;
  if (!SOFT_CAP) return dot * scale;
  const float growth = fast_exp2(dot * (2 * scale * fast_reciprocal(cap)));
  return cap * LOG2_E - 2 * cap * LOG2_E * fast_reciprocal(growth + 1);  // cap * tanh(x / cap)
}
DEVICE float masked(float score, u16 bias) { return bias == F16_HIDDEN ? HIDDEN : score + widen(bias) * LOG2_E; }

// Partials have V's range. They are halved, because a mean of V may round to just past the largest f16.
DEVICE u16 to_partial(float x) { return to_half(V_TYPE, x); }
DEVICE float partial_scale(float sum) { return sum > 0.f ? 0.5f * UNPACKED_SCALE(V_TYPE) * fast_reciprocal(sum) : 0.f; }
DEVICE float log_denominator(float shift, float sum) { return sum > 0.f ? shift + fast_log2(sum) : HIDDEN; }

// A share is one split of one row, and they are counted in that order.
DEVICE GLOBAL u16* partial_at(GLOBAL u16* workspace, u32 share) { return workspace + (u64)share * VALUE_SIZE; }
DEVICE GLOBAL float* denominator_at(GLOBAL u16* workspace, u64 shares, u32 share) {
  return (GLOBAL float*)(workspace + shares * VALUE_SIZE) + share;
}

DEVICE void add_partial(float* sums, uint4 octet, float weight) {
  const u32 pairs[4] = {octet.x, octet.y, octet.z, octet.w};
  UNROLL for (int e = 0; e < 8; e++) sums[e] += weight * from_half(V_TYPE, pairs[e / 2], e % 2);
}
