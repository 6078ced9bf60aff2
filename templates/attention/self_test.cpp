// Compares the kernel with attention in double precision, on random caches of several lengths. It is also an example
// of how to call it.

#include <numeric>

#include "phase_.h"
#include "self_test.h"

constexpr int PAGE_TOKENS = PHASE_PAGE ? PHASE_PAGE : 1504, PAGES = (1504 + PAGE_TOKENS - 1) / PAGE_TOKENS;
constexpr int QUERIES = PHASE_TAKES_ANY_QUERIES ? 150 * PHASE_KV_HEADS / PHASE_HEADS + 1 : PHASE_QUERIES;
constexpr int MASK_STRIDE = 1504, BATCH = 4, ROWS = BATCH * QUERIES * PHASE_HEADS;
constexpr uint16_t MINUS_INFINITY = 0xfc00;
static const std::vector<int> LENGTHS = {1501, 17, 1, 0};

// Appends one head of one token, as bytes and as the numbers that they stand for.
static void add_head(phase_type type, std::vector<uint8_t>& bytes, std::vector<float>& numbers) {
  auto add_float = [&](int exponent_bits, int mantissa_bits, int top) {
    const unsigned bits = random_bits(exponent_bits, mantissa_bits, top);
    for (int shift = 0; shift < exponent_bits + mantissa_bits; shift += 8) bytes.push_back(bits >> shift);
    return from_bits(bits, exponent_bits, mantissa_bits);
  };
  for (int e = 0; e < PHASE_HEAD_SIZE; e += type >= PHASE_Q8_0 ? 32 : 1) {
    if (type < PHASE_Q8_0) {
      numbers.push_back(type == PHASE_F16 ? add_float(5, 10, 1) : type == PHASE_BF16 ? add_float(8, 7, 1) : add_float(4, 3, 1));
      continue;
    }
    const double scale = add_float(5, 10, type == PHASE_Q8_0 ? -5 : -1);
    const size_t first = bytes.size();
    for (int i = 0; i < (type == PHASE_Q8_0 ? 32 : 16); i++) bytes.push_back(generator());
    for (int i = 0; i < 32; i++)
      numbers.push_back(scale * (type == PHASE_Q8_0 ? (int8_t)bytes[first + i] : (bytes[first + i % 16] >> i / 16 * 4 & 15) - 8));
  }
}

static phase_cache random_cache(phase_type type, std::vector<float>& numbers) {
  std::vector<uint8_t> bytes;
  uint64_t head = 0;
  for (int page = 0; page < BATCH * PAGES; page++) {
    for (int i = 0; i < PAGE_TOKENS * PHASE_KV_HEADS; i++) add_head(type, bytes, numbers), head = head ? head : bytes.size();
    bytes.resize((bytes.size() + 15) / 16 * 16);
  }
  return {to_device(bytes), bytes.size() / (BATCH * PAGES), PHASE_KV_HEADS * head, head};
}

// Q and the output are kept in pieces of 16 bits. Of an f32, the test leaves Q's lower piece 0.
constexpr int PIECES = PHASE_IO_BYTES / 2;
static double number_at(const std::vector<uint16_t>& pieces, size_t i) {
  const unsigned bits = PIECES == 1 ? pieces[i] : pieces[2 * i] | (unsigned)pieces[2 * i + 1] << 16;
  return from_bits(bits, PHASE_IO_EXPONENT_BITS, 16 * PIECES - 1 - PHASE_IO_EXPONENT_BITS);
}

int main() {
  void* stream = open_stream();
  std::vector<float> q(ROWS * PHASE_HEAD_SIZE), sinks(PHASE_HEADS), k, v, found(PHASE_VALUE_SIZE);
  std::vector<uint16_t> q_pieces(PIECES * q.size()), out(PIECES * ROWS * PHASE_VALUE_SIZE, 0xffff);
  std::vector<int> pages(BATCH * PAGES);
  std::vector<uint16_t> mask(BATCH * QUERIES * MASK_STRIDE);
  std::normal_distribution<float> normal;
  for (size_t i = 0; i < q.size(); i++) {
    q_pieces[PIECES * (i + 1) - 1] = random_bits(PHASE_IO_EXPONENT_BITS, 15 - PHASE_IO_EXPONENT_BITS, 1);
    q[i] = number_at(q_pieces, i);
  }
  for (float& x : sinks) x = 3 + normal(generator);
  for (uint16_t& x : mask) x = generator() % 4 ? random_bits(5, 10, 0) : MINUS_INFINITY;
  std::iota(pages.begin(), pages.end(), 0);
  if (PHASE_PAGE) std::shuffle(pages.begin(), pages.end(), generator);

  phase_call call = {};
  call.batch = BATCH, call.q = to_device(q_pieces), call.lengths = to_device(LENGTHS), call.sinks = to_device(sinks);
  call.k = random_cache(PHASE_K_TYPE, k);
  if (!PHASE_LATENT) call.v = random_cache(PHASE_V_TYPE, v);
  call.pages = to_device(pages), call.page_stride = PAGES, call.mask = to_device(mask), call.mask_stride = MASK_STRIDE;
  call.scale = 1 / std::sqrt(float(PHASE_HEAD_SIZE)), call.out_scale = 0.5f, call.soft_cap = 3;
  call.out = to_device(out);
#if PHASE_TAKES_ANY_QUERIES
  call.queries = QUERIES;
  const size_t room = call.workspace_bytes = phase_workspace_bytes(&call);
#else
  const size_t room = phase_workspace_bytes(BATCH);
#endif
  if (room && !phase_launch(&call, stream)) return std::puts("WRONG: a call with no workspace was taken"), 1;
  if (room) call.workspace = to_device(std::vector<uint8_t>(room, 255));
  require(phase_launch(&call, stream), "phase_launch");
  out = to_host<uint16_t>(stream, call.out, out.size());

  double worst = 0;
  for (int row = 0; row < ROWS; row++) {
    const int head = row % PHASE_HEADS, query = row / PHASE_HEADS % QUERIES, sequence = row / PHASE_HEADS / QUERIES;
    const int position = LENGTHS[sequence] - QUERIES + query;
    std::vector<double> sums(PHASE_VALUE_SIZE);
    double total = PHASE_SINKS ? std::exp(sinks[head]) : 0;
    for (int token = 0; token < LENGTHS[sequence]; token++) {
      const uint16_t bias = PHASE_MASK ? mask[row / PHASE_HEADS * MASK_STRIDE + token] : 0;
      if ((PHASE_CAUSAL && token > position) || (PHASE_WINDOW && token <= position - PHASE_WINDOW) || bias == MINUS_INFINITY) continue;
      const size_t place = (size_t)pages[sequence * PAGES + token / PAGE_TOKENS] * PAGE_TOKENS + token % PAGE_TOKENS;
      const size_t at = (place * PHASE_KV_HEADS + head / (PHASE_HEADS / PHASE_KV_HEADS)) * PHASE_HEAD_SIZE;
      double score = call.scale * std::inner_product(&k[at], &k[at] + PHASE_HEAD_SIZE, &q[row * PHASE_HEAD_SIZE], 0.0);
      if (PHASE_SOFT_CAP) score = call.soft_cap * std::tanh(score / call.soft_cap);
      const double weight = std::exp(score + from_bits(bias, 5, 10));
      total += weight;
      for (int e = 0; e < PHASE_VALUE_SIZE; e++) sums[e] += weight * (PHASE_LATENT ? k : v)[at + e];
    }
    for (double& sum : sums) sum = total > 0 ? call.out_scale * sum / total : 0;
    for (int e = 0; e < PHASE_VALUE_SIZE; e++) found[e] = number_at(out, (size_t)row * PHASE_VALUE_SIZE + e);
    worst = std::max(worst, error_of(found.data(), sums));
  }
  return !report("the worst row", worst, PHASE_TOLERANCE);
}
