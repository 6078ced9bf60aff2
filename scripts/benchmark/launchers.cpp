// Follows a family's header, and CALLS, ROUNDS and SIZES. Prints each launcher's seconds: on the host, and until done.

#include <chrono>

#include "self_test.h"

static void* stream;
static void* marker;

template <class Launch> static void time_it(const char* name, Launch launch) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> host, whole;
  for (int round = 0; round <= ROUNDS; round++) {  // the first loads the kernel, and the median leaves it out
    const auto start = Clock::now();
    const auto each = [&] { return std::chrono::duration<double>(Clock::now() - start).count() / CALLS; };
    for (int call = 0; call < CALLS; call++) require(launch(), name);
    host.push_back(each());
    to_host<int>(stream, marker, 1);
    whole.push_back(each());
  }
  std::sort(host.begin(), host.end()), std::sort(whole.begin(), whole.end());
  std::printf("%s %g %g\n", name, host[ROUNDS / 2], whole[ROUNDS / 2]);
}

// A short run of random numbers, over and over.
template <class T, class Draw> static void* drawn(size_t count, Draw draw) {
  constexpr size_t RUN = 65537;
  std::vector<T> values(count);
  std::generate_n(values.begin(), std::min(count, RUN), draw);
  for (size_t at = RUN; at < count; at += RUN) std::copy_n(values.begin(), std::min(RUN, count - at), &values[at]);
  return to_device(values);
}
static void* halves(size_t count) { return drawn<uint16_t>(count, [] { return random_bits(5, 10, 0); }); }
static void* floats(size_t count) { return drawn<float>(count, [] { return from_bits(random_bits(8, 23, 0), 8, 23); }); }
static void* integers(size_t count, int first, int step = 0) {
  return drawn<int>(count, [=]() mutable { return (first += step) - step; });
}

#if defined DECODE_H || defined PREFILL_H
template <class Call> static Call attention(void* (*queries)(size_t)) {
  const auto [batch, heads, kv_heads, size, tokens, count] = SIZES;
  const size_t sequence = (size_t)tokens * kv_heads * size, rows = (size_t)batch * count * heads * size;
  Call call = {};
  call.batch = batch, call.q = queries(rows), call.out = floats(rows), call.lengths = integers(batch, tokens);
  call.k = {halves(batch * sequence), 2 * sequence}, call.v = {halves(batch * sequence), 2 * sequence};
  call.scale = 1 / std::sqrt(float(size)), call.out_scale = 1;
  return call;
}
#endif

static void time_the_family() {
#if defined DECODE_H
  decode_call call = attention<decode_call>(floats);
  call.workspace = to_device(std::vector<uint8_t>(decode_workspace_bytes(call.batch)));
  time_it("decode_attention", [&] { return decode_launch(&call, stream); });

#elif defined PREFILL_H
  prefill_call call = attention<prefill_call>(halves);
  call.queries = SIZES[5], call.workspace_bytes = prefill_workspace_bytes(&call);
  call.workspace = to_device(std::vector<uint8_t>(call.workspace_bytes + 1));
  time_it("prefill_attention", [&] { return prefill_launch(&call, stream); });

#elif defined TOPK_H
  struct Pair { float score; int id; };
  std::vector<Pair> pairs(SIZES[0] * SIZES[1]);
  for (size_t i = 0; i < pairs.size(); i++) pairs[i] = {std::normal_distribution<float>()(generator), int(i % SIZES[1])};
  void *given = to_device(pairs), *out = integers(SIZES[0] * SIZES[2], 0);
  time_it("topk_select", [&] { return topk_launch(given, out, SIZES[0], SIZES[1], SIZES[2], stream); });

#else
  const auto [requests, heads, key_heads, tokens] = SIZES;
  const int count = requests * tokens, size = LEAPQUANT_SIZE, channels = (2 * key_heads + heads) * size, pages = 1 + 2 * requests;
  const size_t layer_bytes = (size_t)pages * LEAPQUANT_PAGE_BYTES, state = (size_t)heads * size * size;
  const auto rows = [count = count](int width) { return leapquant_rows{halves((size_t)count * width), width}; };
  const leapquant_pool pool = {to_device(std::vector<uint8_t>(2 * layer_bytes)), LEAPQUANT_PAGE_BYTES, pages};
  const std::vector<uint64_t> offsets = {LEAPQUANT_HISTORY_BYTES, layer_bytes + LEAPQUANT_HISTORY_BYTES};
  void *slots = integers(requests, 1, 1), *spare = integers(requests, 1 + requests, 1), *states = floats((1 + requests) * state);
  void *ones = integers(requests, 1), *zeros = integers(requests * key_heads, 0);
  void* targets = drawn<int>(count, [at = 0]() mutable { return 1 + at++ / LEAPQUANT_TOKENS; });
  const leapquant_layer layer = {pool, offsets[0], requests, slots}, exact = {{states, 4 * state, 1 + requests}, 0, requests, slots};
  const leapquant_group group = {pool, 2, to_device(offsets), requests, slots};
  const leapquant_run run = {integers(requests + 1, 0, tokens), floats(heads), floats(heads), halves((size_t)count * heads * size)};
  const leapquant_tokens inputs = {rows(key_heads * size), rows(key_heads * size), rows(heads * size), rows(heads), rows(heads)};
  const leapquant_projections projected = {rows(channels + heads * size), rows(2 * heads), ones, halves(4 * channels), floats(size), 1e-6f, 1, zeros};
  time_it("leapquant_step", [&] { return leapquant_launch_step(&layer, &inputs, &run, stream); });
  time_it("leapquant_fused", [&] { return leapquant_launch_fused(&layer, &projected, &run, stream); });
  time_it("leapquant_normalize", [&] { return leapquant_launch_normalize(&group, ones, stream); });
  time_it("leapquant_copy", [&] { return leapquant_launch_copy(&group, spare, zeros, 1, stream); });
  time_it("leapquant_store", [&] { return leapquant_launch_store(&layer, states, stream); });
  time_it("leapquant_materialize", [&] { return leapquant_launch_materialize(&layer, states, stream); });
  time_it("delta_step", [&] { return leapquant_launch_delta_step(&exact, targets, &inputs, &run, stream); });
#endif
}

int main() {
  stream = open_stream(), marker = integers(1, 0);
  time_the_family();
}
