// From one of ggml's flash-attention nodes to our launches. Q, K and V are [element, token, head, sequence] there.

#include "drop_in.h"

#include <stdlib.h>
#include <string.h>

// Under this length, finding where each sequence ends costs more than it saves.
#define LONG_ENOUGH_TO_TRIM 1024

// Each of the engine's contexts has a stream of its own, and so a workspace. A captured graph keeps its address.
typedef struct Workspace { const Context* owner; Gpu* gpu; char* memory; struct Workspace* next; } Workspace;
static Workspace* workspaces;

static char* workspace_of(Gpu* gpu, const Context* context) {
  for (Workspace* w = workspaces; w; w = w->next)
    if (w->owner == context && w->gpu == gpu) return w->memory;
  Workspace* fresh = malloc(sizeof *fresh);
  char* memory = fresh ? gpu_allocate(gpu, gpu->card->workspace_bytes + gpu->card->most_batch * sizeof(int)) : NULL;
  if (memory) *fresh = (Workspace){context, gpu, memory, workspaces}, workspaces = fresh;
  else free(fresh);
  return memory;
}

void forget(const Context* context) {
  for (Workspace** link = &workspaces; *link; link = &(*link)->next) {
    Workspace* w = *link;
    if (w->owner != context) continue;
    gpu_free(w->gpu, w->memory);
    *link = w->next;
    free(w);
    return;
  }
}

static bool is_zero(const void* bytes, size_t count) {
  while (count && !((const char*)bytes)[count - 1]) count--;
  return !count;
}

static size_t head_bytes(const Tensor* cache) { return cache->nb[0] * (cache->nb[0] > 4 ? cache->ne[0] / 32 : cache->ne[0]); }

static bool is_packed(const Tensor* cache) {
  return cache->nb[1] == cache->ne[2] * head_bytes(cache) && (cache->ne[2] == 1 || cache->nb[2] == head_bytes(cache));
}

static bool is_aligned(const Tensor* cache) {
  const size_t sizes = head_bytes(cache) | 16, step = sizes & -sizes;
  return ((uintptr_t)cache->data | (cache->ne[3] > 1 ? cache->nb[3] : 0)) % 16 == 0 && (cache->nb[1] | cache->nb[2]) % step == 0;
}

// False for whatever the kernels do not compute: ALiBi, a sparse mask, and any input that a later ggml adds.
bool read_shape(const Tensor* node, Shape* shape) {
  const Tensor *q = node->q, *k = node->k, *v = node->v, *mask = node->mask;
  if (!mask || node->parameters.max_bias != 0 || node->parameters.soft_cap < 0) return false;
  if (!is_zero(node->parameters.unknown, sizeof node->parameters.unknown) || !is_zero(node->unknown, sizeof node->unknown)) return false;
  const bool latent = v->data == k->data && v->ne[0] < k->ne[0] && v->type == k->type && !memcmp(v->nb, k->nb, sizeof k->nb);
  const int64_t queries = q->ne[1], batch = q->ne[3];

  const bool plain_q = q->type == GGML_F32 && q->nb[0] == 4 && ((uintptr_t)q->data | q->nb[1] | q->nb[2] | q->nb[3]) % 16 == 0 &&
                       (queries * q->nb[1] + q->ne[2] * q->nb[2]) >> 32 == 0 && q->nb[3] >> 32 == 0;
  const bool plain_caches = k->ne[3] == batch && k->ne[1] <= 1 << 30 && !memcmp(k->ne + 1, v->ne + 1, 3 * sizeof *k->ne) &&
                            k->nb[0] <= k->nb[1] && v->nb[0] <= v->nb[1] && is_aligned(k) && (latent || is_aligned(v));
  const bool plain_mask = mask->type == GGML_F16 && mask->ne[0] >= k->ne[1] && mask->ne[2] == 1 && mask->ne[3] == batch &&
                          (uintptr_t)mask->data % 16 == 0 && mask->nb[1] % 32 == 0 && (batch == 1 || mask->nb[3] == queries * mask->nb[1]);
  const bool plain_rest = node->type == GGML_F32 && (uintptr_t)node->data % 16 == 0 && (!node->sinks || node->sinks->type == GGML_F32);
  *shape = (Shape){q->ne[2], k->ne[2], k->ne[0], v->ne[0], k->type, v->type, latent, node->parameters.soft_cap != 0,
                   node->sinks != NULL, !is_packed(k) || !(latent || is_packed(v)), queries};
  return plain_q && plain_caches && plain_mask && plain_rest;
}

static int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
static int64_t row_tiles(const Route* route, const Tensor* q) { return ceil_div(q->ne[1] * (q->ne[2] / route->shape.kv_heads), route->rows); }
static int64_t survey_words(const Route* route, const Tensor* mask) { return ceil_div(mask->nb[1] / 2, route->keys) * (route->keys / 16); }

static bool serves(const Card* card, const Route* route, const Tensor* node) {
  const Tensor* q = node->q;
  if (node->k->ne[1] < route->least_length) return false;
  if (route->shape.queries) return q->ne[3] <= route->most_batch;
  const size_t partials = route->splits > 1 ? q->ne[1] * q->ne[2] * route->splits * (2 * route->shape.value_size + 4) : 0;
  return q->ne[1] * q->ne[3] <= route->most_queries && node->parameters.scale > 0 &&
         q->ne[3] * (partials + 4 * row_tiles(route, q) * survey_words(route, node->mask)) <= card->workspace_bytes;
}

const Route* route_for(const Card* card, Shape shape, const Tensor* node) {
  for (Shape s = shape; s.strided <= 1; s.strided++)  // a kernel that takes any strides also takes a packed cache
    for (const Route* route = card->routes; route < card->routes + card->route_count; route++)
      if (!memcmp(&route->shape, &s, sizeof s) && serves(card, route, node)) return route;
  const bool may_be_prompt = shape.queries > MOST_DECODE_QUERIES;
  shape.queries = 0;
  return may_be_prompt ? route_for(card, shape, node) : NULL;
}

// False if the node is still to be computed.
bool attend(Gpu* gpu, const Route* route, const Context* context, const Tensor* node) {
  const Tensor *q = node->q, *k = node->k, *v = node->v;
  void* stream = context->streams[context->device][0];
  char* workspace = stream ? workspace_of(gpu, context) : NULL;
  if (!workspace) return false;

  int batch = q->ne[3], queries = q->ne[1], length = k->ne[1], mask_stride = node->mask->nb[1] / 2, no_pages = 0;
  void *mask = node->mask->data, *pages = NULL, *lengths = NULL, *sinks = node->sinks ? node->sinks->data : NULL;
  uint32_t q_outer = q->nb[3] / 4, q_query = q->nb[1] / 4, q_head = q->nb[2] / 4;
  const float out_scale = 1;
  const void* split[] = {&q->data, &k->data, &v->data, &lengths, &pages, &mask, &workspace,
                         &k->nb[3], &k->nb[1], &k->nb[2], &v->nb[3], &v->nb[1], &v->nb[2], &q_outer, &q_query, &q_head,
                         &no_pages, &mask_stride, &length, &node->parameters.scale, &node->parameters.soft_cap,
                         &sinks, &node->data, &batch, &queries, &route->splits, &out_scale};  // this line is prefill's
  if (route->shape.queries) {
    if (batch > 1 && length > LONG_ENOUGH_TO_TRIM) lengths = workspace + gpu->card->workspace_bytes;
    void* extent[] = {&mask, &lengths, &queries, &mask_stride, &length};
    if (lengths && !gpu_launch(gpu, gpu->card->extent, batch, 1, 1, stream, extent)) return false;
    if (!gpu_launch(gpu, route->split, route->groups, route->splits, batch, stream, (void**)split)) return false;
  } else {
    const void* survey[] = {&mask, &lengths, &workspace, &mask_stride, &length, &queries, &route->splits};
    const int surveying = row_tiles(route, q) * ceil_div(survey_words(route, node->mask), SURVEY_WORDS);
    const int items = row_tiles(route, q) * batch * route->shape.kv_heads * route->splits;
    if (!gpu_launch(gpu, route->survey, surveying, batch, 1, stream, (void**)survey)) return false;
    if (!gpu_launch(gpu, route->split, route->groups && route->groups < items ? route->groups : items, 1, 1, stream, (void**)split)) return false;
    if (route->splits == 1) return true;
  }

  int rows = batch * queries * route->shape.heads, threads = KERNELS[route->merge].threads;
  const int64_t merging = (int64_t)rows * route->shape.value_size / 8 * route->merge_lanes;
  const void* merge[] = {&workspace, &sinks, &node->data, &rows, &out_scale};
  return gpu_launch(gpu, route->merge, ceil_div(merging, threads), 1, 1, stream, (void**)merge);
}
