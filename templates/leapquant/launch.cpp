// Queues each of LeapQuant's kernels, unless the call lacks something or would be misread.

#include "leapquant.h"
#include "launch.h"

constexpr int MOST_GROUPS = 65535;  // along a grid's second and third sides
constexpr uint64_t STATES_BYTES = 4ull * LEAPQUANT_HEADS * LEAPQUANT_SIZE * LEAPQUANT_SIZE;

static bool is_valid(const leapquant_pool& pool, int requests, const void* slots, uint64_t least_bytes) {
  return pool.data && pool.pages > 0 && pool.page_bytes >= least_bytes && pool.page_bytes % 16 == 0 && requests > 0 &&
         requests <= MOST_GROUPS && slots;
}
static bool is_valid(const leapquant_layer* l, uint64_t least_offset = LEAPQUANT_HISTORY_BYTES, uint64_t least_bytes = LEAPQUANT_PAGE_BYTES) {
  return is_valid(l->pool, l->requests, l->slots, least_bytes) && l->offset >= least_offset && l->offset % 16 == 0;
}
static bool is_valid(const leapquant_group* g) {
  return is_valid(g->pool, g->requests, g->slots, LEAPQUANT_PAGE_BYTES) && g->layers > 0 && g->layers <= MOST_GROUPS && g->offsets;
}
static bool is_valid(const leapquant_run* run) { return run->starts && run->a_log && run->dt_bias && run->out; }
static bool is_valid(const leapquant_rows& rows, int width) { return rows.data && rows.stride >= width; }
static bool is_valid(const leapquant_tokens* t) {
  const int keys = LEAPQUANT_KEY_HEADS * LEAPQUANT_SIZE;
  return is_valid(t->q, keys) && is_valid(t->k, keys) && is_valid(t->v, LEAPQUANT_HEADS * LEAPQUANT_SIZE) &&
         is_valid(t->a, LEAPQUANT_HEADS) && is_valid(t->b, LEAPQUANT_HEADS);
}
static bool is_valid(const leapquant_projections* p) {
  return is_valid(p->rows, LEAPQUANT_CHANNELS + LEAPQUANT_HEADS * LEAPQUANT_SIZE) && is_valid(p->gates, 2 * LEAPQUANT_HEADS) &&
         p->accepted && p->taps && p->norm && p->epsilon > 0 && p->arrivals;
}

static Geometry by_head(int requests, int threads, size_t groups = 1, size_t layers = 1) {
  return {groups * LEAPQUANT_HEADS, (size_t)requests, layers, threads, LEAPQUANT_OVERLAP};
}

#define POOL_OF(x) x->pool.data, x->pool.page_bytes, x->pool.pages
#define LAYER_OF(l) POOL_OF(l), l->offset, l->slots
#define TOKENS_OF(t) t->q.data, t->k.data, t->v.data, t->a.data, t->b.data, t->q.stride, t->k.stride, t->v.stride, t->a.stride, t->b.stride
#define RUN_OF(r) r->starts, r->a_log, r->dt_bias, r->out

int leapquant_launch_step(const leapquant_layer* layer, const leapquant_tokens* tokens, const leapquant_run* run, void* stream) {
  if (!is_valid(layer) || !is_valid(tokens) || !is_valid(run)) return INVALID_CALL;
  return LAUNCH(leapquant_step, by_head(layer->requests, LEAPQUANT_STEP_THREADS), stream, LAYER_OF(layer), TOKENS_OF(tokens), RUN_OF(run));
}

int leapquant_launch_fused(const leapquant_layer* layer, const leapquant_projections* p, const leapquant_run* run, void* stream) {
  if (!is_valid(layer) || !is_valid(p) || !is_valid(run)) return INVALID_CALL;
  return LAUNCH(leapquant_fused, by_head(layer->requests, LEAPQUANT_FUSED_THREADS), stream, LAYER_OF(layer), p->accepted, p->rows.data,
                p->gates.data, p->rows.stride, p->gates.stride, p->taps, p->norm, p->epsilon, p->silu, p->arrivals, RUN_OF(run));
}

// A thread looks at one blob. Two work-groups fit on a compute unit, and a partly empty wave takes as long as a full one.
int leapquant_launch_normalize(const leapquant_group* group, const void* accepted, void* stream) {
  const size_t blobs = (size_t)LEAPQUANT_HEADS * group->requests * group->layers, wave = 2 * LEAPQUANT_COMPUTE_UNITS;
  if (!is_valid(group) || !accepted || blobs >> 30) return INVALID_CALL;
  const size_t groups = ((blobs - 1) / (wave * LEAPQUANT_NORMALIZE_THREADS) + 1) * wave;
  const Geometry at = {groups < blobs ? groups : blobs, 1, 1, LEAPQUANT_NORMALIZE_THREADS, LEAPQUANT_OVERLAP};
  return LAUNCH(leapquant_normalize, at, stream, POOL_OF(group), group->offsets, group->slots, accepted, group->requests, group->layers);
}

int leapquant_launch_materialize(const leapquant_layer* layer, void* states, void* stream) {
  if (!is_valid(layer) || !states) return INVALID_CALL;
  return LAUNCH(leapquant_materialize, by_head(layer->requests, LEAPQUANT_MATERIALIZE_THREADS), stream, LAYER_OF(layer), states);
}

int leapquant_launch_store(const leapquant_layer* layer, const void* states, void* stream) {
  if (!is_valid(layer) || !states) return INVALID_CALL;
  return LAUNCH(leapquant_store, by_head(layer->requests, LEAPQUANT_STORE_THREADS), stream, LAYER_OF(layer), states);
}

int leapquant_launch_copy(const leapquant_group* group, const void* targets, const void* drafts, int history, void* stream) {
  if (!is_valid(group) || !targets || !drafts) return INVALID_CALL;
  return LAUNCH(leapquant_copy, by_head(group->requests, LEAPQUANT_COPY_THREADS, 1, group->layers), stream, POOL_OF(group),
                group->offsets, group->slots, targets, drafts, history);
}

int leapquant_launch_delta_step(const leapquant_layer* layer, const void* targets, const leapquant_tokens* tokens,
                                const leapquant_run* run, void* stream) {
  if (!is_valid(layer, 0, STATES_BYTES) || !targets || !is_valid(tokens) || !is_valid(run)) return INVALID_CALL;
  return LAUNCH(delta_step, by_head(layer->requests, LEAPQUANT_DELTA_STEP_THREADS, 4), stream, LAYER_OF(layer), targets,
                TOKENS_OF(tokens), RUN_OF(run));
}
