// Runs each route beside the engine's own kernel, through the engine's own graphs, and compares results and times.

#include "drop_in.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

// Of the squared difference, over the squared result. ggml's own tests allow each side 5e-4.
#define TOLERANCE 1e-3
#define CLEARLY_FASTER 0.98
#define MOST_NODES 16
#define ENOUGH_SCORES (1 << 20)  // of each head, to time a prompt's call by
#define PATTERN (32 * 32749)  // random elements that the caches repeat: a prime number of blocks
#define SECONDS_ALLOWED 600

// A mask that hides only the padding, and one with idle cells, a slot for each query and sequences that end early.
enum { DENSE, RAGGED, MASKS };
typedef struct { float* out[MASKS]; int64_t microseconds[MASKS]; } Outcome;
typedef struct { size_t bytes; void* memory; bool no_allocation; } Arena;

static Library library;
static Gpu gpu;
static int device;
static const Route* route_on_trial;
static int taken;
static float noise[PATTERN];

#define GGML(result, name, parameters) CALL(&library, result, "ggml_" #name, parameters)

static _Noreturn void give_up(const char* reason) {
  say("%s", reason);
  _exit(1);
}

static void* or_out_of_memory(void* pointer) {
  if (!pointer) give_up("there is too little free memory for the self-test");
  return pointer;
}

bool attend_on_trial(const Context* context, const Tensor* node) {
  if (!route_on_trial) return false;
  Shape shape;
  const bool known = context->device == device && context->name.text == context->name.room && read_shape(node, &shape);
  if (!known || route_for(gpu.card, shape, node) != route_on_trial) give_up("this build lays out its tensors in another way");
  if (!attend(&gpu, route_on_trial, context, node)) give_up("a kernel did not start on this card");
  return ++taken;
}

static void* new_arena(void) { return GGML(void*, init, (Arena))((Arena){1 << 20, NULL, true}); }
static size_t row_bytes(int type, int64_t elements) { return GGML(size_t, row_size, (int, int64_t))(type, elements); }

static void* new_tensor(void* arena, int type, int64_t a, int64_t b, int64_t c, int64_t d) {
  return GGML(void*, new_tensor_4d, (void*, int, int64_t, int64_t, int64_t, int64_t))(arena, type, a, b, c, d);
}

static void* allocate(void* arena) {
  void* kind = GGML(void*, backend_cuda_buffer_type, (int))(device);
  return or_out_of_memory(GGML(void*, backend_alloc_ctx_tensors_from_buft, (void*, void*))(arena, kind));
}

static void release(void* arena, void* buffer) {
  GGML(void, backend_buffer_free, (void*))(buffer);
  GGML(void, free, (void*))(arena);
}

static void fill(void* tensor, const void* pattern, size_t bytes) {
  const size_t total = GGML(size_t, nbytes, (void*))(tensor);
  for (size_t at = 0; at < total; at += bytes)
    GGML(void, backend_tensor_set, (void*, const void*, size_t, size_t))(tensor, pattern, at, total - at < bytes ? total - at : bytes);
}

// Twice TRIAL_BYTES of noise in that type: K takes the first half, and V the second.
static void* cache_of(int type) {
  static struct { int type; void *tensor, *arena, *buffer; } kept[2];
  static int latest;
  if (kept[latest].type != type || !kept[latest].tensor) latest = !latest;
  __auto_type cache = &kept[latest];
  if (cache->tensor && cache->type == type) return cache->tensor;
  if (cache->tensor) release(cache->arena, cache->buffer);
  cache->type = type, cache->arena = new_arena();
  cache->tensor = new_tensor(cache->arena, type, 32 * (2 * TRIAL_BYTES / row_bytes(type, 32) + 64), 1, 1, 1);
  cache->buffer = allocate(cache->arena);
  static char pattern[2 * PATTERN];
  GGML(size_t, quantize_chunk, (int, const float*, void*, int64_t, int64_t, int64_t, void*))(type, noise, pattern, 0, 1, PATTERN, NULL);
  fill(cache->tensor, pattern, row_bytes(type, PATTERN));
  return cache->tensor;
}

static size_t layer_bytes(const Route* route, int type) {
  return row_bytes(type, route->shape.head_size) * route->shape.kv_heads * route->least_length * route->most_batch;
}

// One layer's K or V. Each node has its own, so that the card's cache helps no more than in a server.
static void* layer_view(void* arena, const Route* route, int type, int size, int half, int node) {
  const Shape* s = &route->shape;
  const size_t head = row_bytes(type, s->head_size), line = 64 * row_bytes(type, 32);
  const size_t offset = half * (TRIAL_BYTES / line * line) + node * layer_bytes(route, type);
  return GGML(void*, view_4d, (void*, void*, int64_t, int64_t, int64_t, int64_t, size_t, size_t, size_t, size_t))(
      arena, cache_of(type), size, route->least_length, s->kv_heads, route->most_batch, s->strided ? head : head * s->kv_heads,
      s->strided ? head * route->least_length : head, head * s->kv_heads * route->least_length, offset);
}

static bool step_sees(int row, int token, int queries, int length, int kind) {
  if (token >= length - 37 + row % queries % 32) return false;
  return kind == DENSE || !token || (4 * token / length != 1 && token / 50 % queries == row % queries && (row < queries || token < length / 8));
}

// The ragged call holds the ends of two prompts, whose earlier pieces lie in turn.
static bool prompt_sees(int row, int token, int queries, int length, int kind) {
  const int own = token - (length - queries), second = 3 * row > queries;
  return own <= row && (kind == DENSE || second == (own < 0 ? token / 500 % 2 : 3 * own > queries));
}

static void set_mask(void* mask, const Route* route, int kind) {
  const int length = route->least_length, queries = route->most_queries, rows = queries * route->most_batch;
  uint16_t *cells = or_out_of_memory(malloc(sizeof *cells * rows * length)), *cell = cells;
  for (int row = 0; row < rows; row++)
    for (int token = 0; token < length; token++) {
      const bool seen = route->shape.queries ? step_sees(row, token, queries, length, kind) : prompt_sees(row, token, queries, length, kind);
      *cell++ = seen ? 0 : 0xfc00;
    }
  fill(mask, cells, sizeof *cells * rows * length);
  free(cells);
}

static size_t out_count(const Route* route) {
  return (size_t)route->shape.value_size * route->shape.heads * route->most_queries * route->most_batch;
}

// On a back end of its own, since ggml would replay a CUDA graph that it had captured for the other kernel.
static Outcome run(const Route* route, bool ours) {
  const Shape* s = &route->shape;
  void *backend = or_out_of_memory(GGML(void*, backend_cuda_init, (int))(device)), *arena = new_arena();
  GGML(void, backend_synchronize, (void*))(backend);  // which makes its stream
  void* by_query = new_tensor(arena, GGML_F32, s->head_size, s->heads, route->most_queries, route->most_batch);
  void* q = GGML(void*, permute, (void*, void*, int, int, int, int))(arena, by_query, 0, 2, 1, 3);
  void* mask = new_tensor(arena, GGML_F16, route->least_length, route->most_queries, 1, route->most_batch);
  void* sinks = s->sinks ? new_tensor(arena, GGML_F32, s->heads, 1, 1, 1) : NULL;
  void *graph = GGML(void*, new_graph, (void*))(arena), *out = NULL;
  const size_t k_bytes = layer_bytes(route, s->k_type), v_bytes = layer_bytes(route, s->v_type);
  const size_t nodes = s->queries ? MOST_NODES : 1 + ENOUGH_SCORES / route->most_queries / route->least_length;
  for (size_t node = 0; node < MOST_NODES && node < nodes && (node + 1) * (k_bytes > v_bytes ? k_bytes : v_bytes) <= TRIAL_BYTES; node++) {
    void *k = layer_view(arena, route, s->k_type, s->head_size, 0, node), *v = layer_view(arena, route, s->v_type, s->value_size, !s->latent, node);
    const float scale = 1.5f / __builtin_sqrtf(s->head_size);
    out = GGML(void*, flash_attn_ext, (void*, void*, void*, void*, void*, float, float, float))(arena, q, k, v, mask, scale, 0, 3 * s->soft_cap);
    if (sinks) GGML(void, flash_attn_ext_add_sinks, (void*, void*))(out, sinks);
    GGML(void, build_forward_expand, (void*, void*))(graph, out);
  }
  Outcome outcome = {0};
  if (GGML(bool, backend_supports_op, (void*, void*))(backend, out)) {
    void* buffer = allocate(arena);
    fill(by_query, noise + 7, sizeof noise - 7 * sizeof *noise);
    if (sinks) fill(sinks, noise, sizeof noise);
    route_on_trial = ours ? route : NULL, taken = 0;
    int (*compute)(void*, void*) = required(&library, "ggml_backend_graph_compute");
    int64_t (*now)(void) = required(&library, "ggml_time_us");
    // ggml captures a graph in the first runs. If our launches missed it, the second mask's results are stale.
    for (int kind = DENSE; kind < MASKS; kind++) {
      set_mask(mask, route, kind);
      outcome.microseconds[kind] = INT64_MAX;
      for (int repeat = 0; repeat < (kind == DENSE ? 6 : 3); repeat++) {
        const int64_t start = now(), elapsed = (compute(backend, graph), now() - start);
        if (elapsed < outcome.microseconds[kind]) outcome.microseconds[kind] = elapsed;
      }
      outcome.out[kind] = or_out_of_memory(malloc(sizeof(float) * out_count(route)));
      GGML(void, backend_tensor_get, (void*, void*, size_t, size_t))(out, outcome.out[kind], 0, sizeof(float) * out_count(route));
    }
    if (ours && !taken) give_up("this build does not let its attention be replaced");
    release(arena, buffer);
  } else GGML(void, free, (void*))(arena);
  GGML(void, backend_free, (void*))(backend);
  return outcome;
}

static char verdict_on(const Route* route) {
  const Outcome stock = run(route, false);
  if (!stock.out[DENSE]) return SLOWER;  // the engine gives such a node to the CPU, so it never comes to us
  const Outcome ours = run(route, true);
  bool agrees = true;
  for (int kind = DENSE; kind < MASKS; kind++) {
    double difference = 0, size = 0;
    for (size_t i = 0; i < out_count(route); i++) {
      const double theirs = stock.out[kind][i], gap = ours.out[kind][i] - theirs;
      difference += gap * gap, size += theirs * theirs;
    }
    agrees &= difference < TOLERANCE * size;
    if (getenv("GPU_ADVISOR_DROP_IN_TEST"))
      say("%d/%d heads of %d, types %d/%d, %d x %d tokens, %d queries, %s: %lld us against %lld, difference %.1e", route->shape.heads,
          route->shape.kv_heads, route->shape.head_size, route->shape.k_type, route->shape.v_type, route->most_batch, route->least_length,
          route->most_queries, kind == DENSE ? "dense" : "ragged", (long long)ours.microseconds[kind],
          (long long)stock.microseconds[kind], difference / size);
    free(stock.out[kind]), free(ours.out[kind]);
  }
  const bool faster = ours.microseconds[DENSE] < CLEARLY_FASTER * stock.microseconds[DENSE] && ours.microseconds[RAGGED] <= stock.microseconds[RAGGED];
  return !agrees ? WRONG : faster ? FASTER : SLOWER;
}

// The one of this card's name, which the catalog gives without its maker's, or else any whose kernels load on it.
static const Card* card_here(void) {
  char name[256] = "";
  GGML(void, backend_cuda_get_device_description, (int, char*, size_t))(device, name, sizeof name);
  cache_of(GGML_F16);  // which makes the card current
  for (int any_name = 0; any_name <= 1; any_name++)
    for (gpu.card = CARDS; gpu.card < CARDS + CARD_COUNT; gpu.card++)
      if ((any_name || strstr(name, gpu.card->name)) && gpu.card->hip == is_hip(&library) && gpu_load(&gpu, gpu.card->extent)) return gpu.card;
  give_up("its kernels were compiled for another kind of card");
}

static void keep_quiet(int level, const char* text, void* data) { (void)level, (void)text, (void)data; }

// The order is a letter for the device, and then the path of the engine's back end.
void run_trial(const char* order) {
  alarm(SECONDS_ALLOWED);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  setenv("GGML_NO_BACKTRACE", "1", 1);
  device = order[0] - 'a', library = (Library){dlopen(order + 1, RTLD_LAZY), order + 1}, gpu.library = &library;
  GGML(void, log_set, (void*, void*))(keep_quiet, NULL);
  required(&library, "ggml_type_name");
  for (uint32_t i = 0, state = 1; i < PATTERN; i++) noise[i] = (int32_t)(state = state * 1664525 + 1013904223) * 0x1.bb67aep-31f;  // variance 1

  const Card* card = card_here();
  char* report = or_out_of_memory(calloc(card->route_count + 1, 1));
  for (int i = 0; i < card->route_count; i++) report[i] = verdict_on(&card->routes[i]);
  dprintf(STDOUT_FILENO, "%c:%s\n", 'a' + (int)(card - CARDS), report);
  _exit(0);
}
