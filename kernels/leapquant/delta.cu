// The delta rule over a step's tokens, given only the old state's products with their keys and queries.
// So no step forms the state, and its tokens share one pass over it. Four neighbouring threads share each dot product.

#define VECTORS (2 * TOKENS)  // token t's key is vector 2t, and its query 2t + 1. Both are normalised only afterwards
#define PADDED(k) ((k) + (k) / 32 * 4)  // against bank conflicts
#define PAIRS (TOKENS * VECTORS + TOKENS)
#define TOKEN_PARAMETERS                                                                                              \
  GLOBAL const u16 *q, GLOBAL const u16 *k, GLOBAL const u16 *v, GLOBAL const u16 *a, GLOBAL const u16 *b, int q_stride, \
      int k_stride, int v_stride, int a_stride, int b_stride
#define LAYER_PARAMETERS GLOBAL const int *starts, GLOBAL const float *a_log, GLOBAL const float *dt_bias, GLOBAL u16 *out
#define KEY_HEAD(head) ((head) / (HEADS / KEY_HEADS))

typedef struct {
  float4 vectors[VECTORS][PADDED(SIZE) / 4];
  float pairs[PAIRS];  // each key's product with each vector, and then each query's with itself
  float decay[TOKENS], beta[TOKENS];
} Tokens;

typedef struct { int first, count; } Run;
DEVICE Run run_of(GLOBAL const int* starts) {
  const Run run = {starts[GROUP_Y], starts[GROUP_Y + 1] - starts[GROUP_Y]};
  return run;
}
DEVICE float element_of(GLOBAL const u16* rows, int stride, Run run, int token, int column) {
  return token < run.count ? from_half(IO_TYPE, rows[(u64)(run.first + token) * stride + column], 0) : 0.f;
}
DEVICE GLOBAL u16* out_of(GLOBAL u16* out, Run run, int token, int head) { return out + ((u64)(run.first + token) * HEADS + head) * SIZE; }

// Zeros for a null slot, and NaN for tokens that the kernel was not compiled for.
DEVICE void fill_idle(GLOBAL u16* out, Run run, int head, int null) {
  for (int token = null ? 0 : TOKENS; token < run.count; token++) out_of(out, run, token, head)[THREAD] = null ? 0 : 0x7fff;
}

DEVICE void set_vector(LOCAL float4* vector, float x) { ((LOCAL float*)vector)[PADDED(THREAD)] = x; }

// A gate near 1 needs the series: 1 + e^x has lost the digits that matter.
DEVICE void set_gates(LOCAL Tokens* tokens, float a, float b, float a_log, float dt_bias) {
  const float x = a + dt_bias, y = exponential(x);
  const float softplus = x > 20.f ? x : y < 0.02f ? y * (1.f - y * (0.5f - y * (1.f / 3))) : fast_log2(1.f + y) * (1.f / LOG2_E);
  if (THREAD < TOKENS) tokens->decay[THREAD] = -exponential(a_log) * softplus, tokens->beta[THREAD] = sigmoid(b);
}

DEVICE float dot4(const float* x, float4 y, float sum) { return fmaf(x[3], y.w, fmaf(x[2], y.z, fmaf(x[1], y.y, fmaf(x[0], y.x, sum)))); }
DEVICE float sum_of_four(LOCAL float* exchange_room, float x) {
  x += EXCHANGE(x, 1);
  return x + EXCHANGE(x, 2);
}

DEVICE void multiply_pairs(LOCAL float* exchange_room, LOCAL Tokens* tokens) {
  for (int first = 0; first < PAIRS; first += 32) {
    const int pair = first + 31 - THREAD / 4;  // the last threads have the least else to do
    const int own = pair >= TOKENS * VECTORS, query = 2 * (pair - TOKENS * VECTORS) + 1;
    float sum = 0.f, x[4];
    if (pair < PAIRS)
      UNROLL for (int i = 0; i < 8; i++) {
        const int at = PADDED(16 * i) / 4 + THREAD % 4;
        spread(tokens->vectors[own ? query : pair / VECTORS * 2][at], x);
        sum = dot4(x, tokens->vectors[own ? query : pair % VECTORS][at], sum);
      }
    sum = sum_of_four(exchange_room, sum);
    if (pair < PAIRS && THREAD % 4 == 0) tokens->pairs[pair] = sum;
  }
}

DEVICE float key_scale(LOCAL const Tokens* tokens, int t) { return rsqrtf(tokens->pairs[t * VECTORS + 2 * t] + 1e-6f); }

// For one row of the state. `products` comes in as the old state's, and `values` goes out as each token's u.
DEVICE void recur(LOCAL const Tokens* tokens, float* products, float* values, float* outputs) {
  UNROLL for (int t = 0; t < TOKENS; t++) {
    const float kept = exponential(tokens->decay[t]), scale = key_scale(tokens, t);
    values[t] = tokens->beta[t] * (values[t] - kept * scale * products[2 * t]);
    UNROLL for (int x = 2 * t + 1; x < VECTORS; x++) products[x] = kept * products[x] + values[t] * scale * tokens->pairs[t * VECTORS + x];
    outputs[t] = products[2 * t + 1] * rsqrtf(SIZE * (tokens->pairs[TOKENS * VECTORS + t] + 1e-6f));
  }
}
