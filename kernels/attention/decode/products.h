// Three ways to multiply an octet by Q. Each has a Query and a Key, made once and then used for many dot products.

#define IN_F32 0
#define IN_PACKED_F16 1
#define IN_DP4A 2

#if PRODUCTS == IN_F32

typedef struct { float x[8]; } Query;
typedef Query Key;
DEVICE Query query_from(const float* q) {
  Query query;
  UNROLL for (int e = 0; e < 8; e++) query.x[e] = q[e];
  return query;
}
DEVICE Key key_from(Octet octet, int lane) {
  Key key;
  unpack(K_TYPE, octet, lane, key.x);
  return key;
}
DEVICE float multiply(Query query, Key key) {
  float sum = 0.f;
  UNROLL for (int e = 0; e < 8; e++) sum += query.x[e] * key.x[e];
  return sum;
}

#else

DEVICE float largest_of(const float* q) {
  float largest = 1e-30f;
  UNROLL for (int e = 0; e < 8; e++) largest = fmaxf(largest, fabsf(q[e]));
  return largest;
}

#if PRODUCTS == IN_PACKED_F16

// Q is brought to within 1/4, so that a sum of four products with any f16 is still an f16.
struct Query { u32 pair[4]; float scale; };
struct Key { u32 pair[4]; };
DEVICE Query query_from(const float* q) {
  Query query;
  query.scale = float_from_bits(bits_from_float(largest_of(q)) & 0x7f800000u) * 8;  // a power of two loses nothing
  UNROLL for (int i = 0; i < 4; i++) query.pair[i] = narrow(q[2 * i] / query.scale) | (u32)narrow(q[2 * i + 1] / query.scale) << 16;
  return query;
}
DEVICE Key key_from(Octet octet, int lane) {
  Key key;
  UNROLL for (int i = 0; i < 4; i++) {
    const u32 bytes = HAS_SCALES(K_TYPE) ? raised_bytes(K_TYPE, octet.word[i], lane) : octet.word[i];
    const u32 spread = (bytes | bytes << 8) & 0x00ff00ffu, offset = 0xe400e400u + ZERO(K_TYPE) * 0x10001u;
    if (K_TYPE == F16) key.pair[i] = bytes;
    else key.pair[i] = fma_pairs(spread | 0x64006400u, 0x3c003c00u, offset);  // (1024 + n) - (1024 + ZERO)
  }
  return key;
}
DEVICE float multiply(Query query, Key key) {
  u32 sums = 0;
  UNROLL for (int i = 0; i < 4; i++) sums = fma_pairs(query.pair[i], key.pair[i], sums);
  return (widen((u16)sums) + widen((u16)(sums >> 16))) * query.scale;
}

#else

// K is used as it lies. Q is two signed bytes an element, since one would lose half a percent.
struct Query { u32 high[2], low[2]; int offset; float scale; };
struct Key { u32 bytes[2]; };
DEVICE Query query_from(const float* q) {
  Query query = {{0, 0}, {0, 0}, 0, largest_of(q) / (127 * 256)};
  UNROLL for (int e = 0; e < 8; e++) {
    const int steps = (int)rintf(q[e] / query.scale), high = (steps + 128) >> 8;
    query.high[e / 4] |= (high & 255u) << e % 4 * 8, query.low[e / 4] |= (steps & 255u) << e % 4 * 8;
    query.offset -= K_TYPE == Q4_0 ? ZERO(Q4_0) * steps : 0;
  }
  return query;
}
DEVICE Key key_from(Octet octet, int lane) {
  Key key;
  UNROLL for (int i = 0; i < 2; i++) {
    const u32 word = octet.word[2 * i] | octet.word[2 * i + 1] << 16;
    key.bytes[i] = K_TYPE == Q8_0 ? word : word >> lane % 4 / 2 * 4 & 0x0f0f0f0fu;
  }
  return key;
}
DEVICE float multiply(Query query, Key key) {
  const int high = dp4a(query.high[1], key.bytes[1], dp4a(query.high[0], key.bytes[0], 0));
  return dp4a(query.low[1], key.bytes[1], dp4a(query.low[0], key.bytes[0], 256 * high + query.offset)) * query.scale;
}

#endif
#endif
