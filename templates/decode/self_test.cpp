// Compares the kernel with attention in double precision, on random caches of several lengths. It is also an example
// of how to call it.

#include <numeric>

#include "decode.h"
#include "self_test.h"

constexpr int PAGE_TOKENS = DECODE_PAGE ? DECODE_PAGE : 1504, PAGES = (1504 + PAGE_TOKENS - 1) / PAGE_TOKENS;
constexpr int MASK_STRIDE = 1504, BATCH = 4, ROWS = BATCH * DECODE_QUERIES * DECODE_HEADS;
constexpr uint16_t MINUS_INFINITY = 0xfc00;
static const std::vector<int> LENGTHS = {1501, 17, 1, 0};

// Appends one head of one token, as bytes and as the numbers that they stand for.
static void add_head(decode_type type, std::vector<uint8_t>& bytes, std::vector<float>& numbers) {
  auto add_float = [&](int exponent_bits, int mantissa_bits, int top) {
    const unsigned bits = random_bits(exponent_bits, mantissa_bits, top);
    for (int shift = 0; shift < exponent_bits + mantissa_bits; shift += 8) bytes.push_back(bits >> shift);
    return from_bits(bits, exponent_bits, mantissa_bits);
  };
  for (int e = 0; e < DECODE_HEAD_SIZE; e += type >= DECODE_Q8_0 ? 32 : 1) {
    if (type < DECODE_Q8_0) {
      numbers.push_back(type == DECODE_F16 ? add_float(5, 10, 1) : type == DECODE_BF16 ? add_float(8, 7, 1) : add_float(4, 3, 1));
      continue;
    }
    const double scale = add_float(5, 10, type == DECODE_Q8_0 ? -5 : -1);
    const size_t first = bytes.size();
    for (int i = 0; i < (type == DECODE_Q8_0 ? 32 : 16); i++) bytes.push_back(generator());
    for (int i = 0; i < 32; i++)
      numbers.push_back(scale * (type == DECODE_Q8_0 ? (int8_t)bytes[first + i] : (bytes[first + i % 16] >> i / 16 * 4 & 15) - 8));
  }
}

static decode_cache random_cache(decode_type type, std::vector<float>& numbers) {
  std::vector<uint8_t> bytes;
  uint64_t head = 0;
  for (int page = 0; page < BATCH * PAGES; page++) {
    for (int i = 0; i < PAGE_TOKENS * DECODE_KV_HEADS; i++) add_head(type, bytes, numbers), head = head ? head : bytes.size();
    bytes.resize((bytes.size() + 15) / 16 * 16);
  }
  return {to_device(bytes), bytes.size() / (BATCH * PAGES), DECODE_KV_HEADS * head, head};
}

int main() {
  void* stream = open_stream();
  std::vector<float> q(ROWS * DECODE_HEAD_SIZE), sinks(DECODE_HEADS), k, v, out(ROWS * DECODE_VALUE_SIZE, NAN);
  std::vector<int> pages(BATCH * PAGES);
  std::vector<uint16_t> mask(BATCH * DECODE_QUERIES * MASK_STRIDE);
  std::normal_distribution<float> normal;
  for (float& x : q) x = normal(generator);
  for (float& x : sinks) x = 3 + normal(generator);
  for (uint16_t& x : mask) x = generator() % 4 ? random_bits(5, 10, 0) : MINUS_INFINITY;
  std::iota(pages.begin(), pages.end(), 0);
  if (DECODE_PAGE) std::shuffle(pages.begin(), pages.end(), generator);

  decode_call call = {};
  call.batch = BATCH, call.q = to_device(q), call.lengths = to_device(LENGTHS), call.sinks = to_device(sinks);
  call.k = random_cache(DECODE_K_TYPE, k);
  if (!DECODE_LATENT) call.v = random_cache(DECODE_V_TYPE, v);
  call.pages = to_device(pages), call.page_stride = PAGES, call.mask = to_device(mask), call.mask_stride = MASK_STRIDE;
  call.scale = 1 / std::sqrt(float(DECODE_HEAD_SIZE)), call.out_scale = 0.5f, call.soft_cap = 3;
  call.out = to_device(out), call.workspace = to_device(std::vector<uint8_t>(decode_workspace_bytes(BATCH), 255));
  require(decode_launch(&call, stream), "decode_launch");
  out = to_host<float>(stream, call.out, out.size());

  double worst = 0;
  for (int row = 0; row < ROWS; row++) {
    const int head = row % DECODE_HEADS, query = row / DECODE_HEADS % DECODE_QUERIES, sequence = row / DECODE_HEADS / DECODE_QUERIES;
    const int position = LENGTHS[sequence] - DECODE_QUERIES + query;
    std::vector<double> sums(DECODE_VALUE_SIZE);
    double total = DECODE_SINKS ? std::exp(sinks[head]) : 0;
    for (int token = 0; token < LENGTHS[sequence]; token++) {
      const uint16_t bias = DECODE_MASK ? mask[row / DECODE_HEADS * MASK_STRIDE + token] : 0;
      if ((DECODE_CAUSAL && token > position) || (DECODE_WINDOW && token <= position - DECODE_WINDOW) || bias == MINUS_INFINITY) continue;
      const size_t place = (size_t)pages[sequence * PAGES + token / PAGE_TOKENS] * PAGE_TOKENS + token % PAGE_TOKENS;
      const size_t at = (place * DECODE_KV_HEADS + head / (DECODE_HEADS / DECODE_KV_HEADS)) * DECODE_HEAD_SIZE;
      double score = call.scale * std::inner_product(&k[at], &k[at] + DECODE_HEAD_SIZE, &q[row * DECODE_HEAD_SIZE], 0.0);
      if (DECODE_SOFT_CAP) score = call.soft_cap * std::tanh(score / call.soft_cap);
      const double weight = std::exp(score + from_bits(bias, 5, 10));
      total += weight;
      for (int e = 0; e < DECODE_VALUE_SIZE; e++) sums[e] += weight * (DECODE_LATENT ? k : v)[at + e];
    }
    for (double& sum : sums) sum = total > 0 ? call.out_scale * sum / total : 0;
    worst = std::max(worst, error_of(&out[row * DECODE_VALUE_SIZE], sums));
  }
  return !report("the worst row", worst, DECODE_TOLERANCE);
}
