// Sparse attention's candidate merge.
//
//   pairs  [row][width] of an f32 score and an i32 id. A negative id is padding, and may be anywhere.
//   out    i32 [row][k]: the ids of the k highest scores, in input order, and then -1. Of equal scores the earlier wins.
//
// A score has an unsigned key of the same order. An entry is taken, dropped or still live. Each round spreads the live keys over the bins
// of a histogram, takes the bins above the one where the k-th falls, and drops those below. Rounding may move a bin's
// edges but never reorders two keys, so the result is exact, and the same on any card.

#ifdef __OPENCL_VERSION__
#define atomicMin atomic_min
#define atomicMax atomic_max
#define __clz clz
#define __popc popcount
#endif

#define BELOW_ALL 0u  // the key of padding
#define ABOVE_ALL 0xffffffffu
#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define BINS (1 << BIN_BITS)
#define FEW 128  // live entries that are ranked against each other, in place of another round

// Counts of taken and of live entries share a word, so that one sum or scan serves both.
#define ONE_TAKEN (1u << 18)
DEVICE u32 taken_in(u32 counts) { return counts / ONE_TAKEN; }
DEVICE u32 live_in(u32 counts) { return counts % ONE_TAKEN; }

// Both zeros have one key, and a NaN has that of minus infinity.
DEVICE u32 key_of_score(u32 bits) {
  const u32 size = bits & ~SIGN;
  return size > INFINITE ? SIGN - INFINITE : bits & SIGN ? SIGN - size : SIGN + size;
}
DEVICE float score_of(u32 key) { return float_from_bits(key & SIGN ? key - SIGN : 0u - key); }

// They are counted from the highest.
typedef struct {
  u32 high, shift;
  float top, scale;  // the scale is 0 where the bins are of keys
} Bins;

// Bins of equal width in key leave at most 2 / BINS of the range, whatever the scores are. Those of equal width in score
// part a smooth distribution better, so the first round tries them. So does the second if the scores still lie round
// zero, as when the first only shed outliers: most keys are of numbers near zero.
DEVICE Bins bins_over(u32 low, u32 high, int round) {
  const float top = score_of(high), span = top - score_of(low);
  const bool by_score = round <= (low < SIGN && high > SIGN) && span > 1e-30f && span < 1e30f;
  const Bins bins = {high, (u32)max(0, 32 - BIN_BITS - (int)__clz(high - low)), top, by_score ? (BINS - 1) * fast_reciprocal(span) : 0};
  return bins;
}

// Adding 2^23 rounds to an integer faster than a conversion does.
DEVICE u32 bin_by_score(Bins bins, float score) {
  return bits_from_float(fmaf(bins.top - score, bins.scale, 8388608.f)) - bits_from_float(8388608.f);
}
DEVICE u32 bin_by_key(Bins bins, u32 key) { return (bins.high - key) >> bins.shift; }
