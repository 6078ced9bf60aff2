// Stands in for libggml-hip, over the real libggml-base and its headers, and for the HIP runtime under it.
// Both kernels are one plain attention. Ours is computed from the launch's arguments alone, for 4/2 heads of 32.
// Time is counted, not measured: ours costs 5 a call, and the stock one costs 1 under 512 tokens and 10 from there.
// FAKE_FAULT is "wrong", "crash", "full" or "other-card".

#include <ggml-backend.h>
#include <ggml.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEADS = 4, KV_HEADS = 2, SIZE = 32 };
typedef struct { int device; char* name; size_t length; char room[16]; void* event; void* streams[16][8]; } Context;
static int64_t clock_us;
static int current_device;
static long allocations;
static int is_faulty(const char* fault) { return getenv("FAKE_FAULT") && !strcmp(getenv("FAKE_FAULT"), fault); }

static void attend_one(const float* q, const char* k, const char* v, size_t step, const ggml_fp16_t* mask, int length,
                       enum ggml_type type, float scale, float* out) {
  float row[SIZE], total = 0;
  memset(out, 0, sizeof row);
  for (int token = 0; token < length; token++) {
    if (mask[token]) continue;
    float dot = 0;
    ggml_get_type_traits(type)->to_float(k + token * step, row, SIZE);
    for (int e = 0; e < SIZE; e++) dot += q[e] * row[e];
    const float weight = expf(dot * scale);
    ggml_get_type_traits(type)->to_float(v + token * step, row, SIZE);
    for (int e = 0; e < SIZE; e++) out[e] += weight * row[e];
    total += weight;
  }
  for (int e = 0; e < SIZE; e++) out[e] /= total;
}

void stock(Context* context, struct ggml_tensor* node) __asm__("_Z24ggml_cuda_flash_attn_extR25ggml_backend_cuda_contextP11ggml_tensor");
void stock(Context* context, struct ggml_tensor* node) {
  const struct ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
  float* out = node->data;
  for (int b = 0; b < q->ne[3]; b++)
    for (int i = 0; i < q->ne[1]; i++)
      for (int h = 0; h < HEADS; h++, out += SIZE) {
        const size_t at = b * k->nb[3] + h / (HEADS / KV_HEADS) * k->nb[2];
        attend_one(q->data + b * q->nb[3] + i * q->nb[1] + h * q->nb[2], k->data + at, v->data + at, k->nb[1],
                   mask->data + b * mask->nb[3] + i * mask->nb[1], k->ne[1], k->type, *(float*)node->op_params, out);
      }
  clock_us += k->ne[1] < 512 ? 1 : 10;
}

void end_context(Context* context) __asm__("_ZN25ggml_backend_cuda_contextD1Ev");
void end_context(Context* context) { context->device = -1; }
void set_device(int device) __asm__("_Z20ggml_cuda_set_devicei");
void set_device(int device) { current_device = device; }

int ggml_backend_cuda_get_device_count(void) { return 2; }
void ggml_backend_cuda_get_device_description(int device, char* name, size_t room) { snprintf(name, room, "Fake \"GPU\""); }
ggml_backend_buffer_type_t ggml_backend_cuda_buffer_type(int device) { return ggml_backend_cpu_buffer_type(); }
int64_t ggml_time_us(void) { return clock_us; }
bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor* node) { return true; }
void ggml_backend_synchronize(ggml_backend_t backend) {
  Context* context = (Context*)backend;
  context->streams[context->device][0] = &context->streams[context->device];
}
void ggml_backend_free(ggml_backend_t backend) { end_context((Context*)backend), free(backend); }

ggml_backend_t ggml_backend_cuda_init(int device) {
  Context* context = calloc(1, sizeof *context);
  context->device = device, context->name = context->room;
  return (ggml_backend_t)context;
}

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph* graph) {
  for (int i = 0; i < ggml_graph_n_nodes(graph); i++)
    if (ggml_graph_node(graph, i)->op == GGML_OP_FLASH_ATTN_EXT) stock((Context*)backend, ggml_graph_node(graph, i));
  return GGML_STATUS_SUCCESS;
}

// What a server would send, to a context of its own. Returns the time that it took, and adds up the result.
int serve(int device, int type, int batch, int queries, int length, float max_bias, int streams, double* sum) {
  struct ggml_context* arena = ggml_init((struct ggml_init_params){64 << 20});
  struct ggml_tensor *q = ggml_new_tensor_4d(arena, GGML_TYPE_F32, SIZE, queries, HEADS, batch);  // by head
  struct ggml_tensor *cache = ggml_new_tensor_4d(arena, type, SIZE, KV_HEADS, length, batch), *k = ggml_permute(arena, cache, 0, 2, 1, 3);
  struct ggml_tensor* mask = ggml_new_tensor_4d(arena, GGML_TYPE_F16, length, queries, 1, batch);
  float* numbers = malloc(ggml_nelements(cache) * sizeof(float));
  for (int i = 0; i < ggml_nelements(cache); i++) numbers[i] = sinf(i * 0.37f);
  for (int i = 0; i < ggml_nelements(mask); i++) ((ggml_fp16_t*)mask->data)[i] = i % length > 100 + 70 * (i / length) ? 0xfc00 : 0;
  memcpy(q->data, numbers + 5, ggml_nbytes(q));
  ggml_quantize_chunk(type, numbers, cache->data, 0, 1, ggml_nelements(cache), NULL);
  struct ggml_tensor* node = ggml_flash_attn_ext(arena, q, k, k, mask, 0.2f, max_bias, 0);
  Context* context = (Context*)ggml_backend_cuda_init(device);
  for (int i = 0; i < streams; i++) context->streams[device][i] = &context->streams[device];
  const int64_t before = clock_us;
  stock(context, node);
  for (int i = 0; i < ggml_nelements(node); i++) *sum += ((float*)node->data)[i] * (i % 7);
  ggml_backend_free((ggml_backend_t)context), ggml_free(arena), free(numbers);
  return allocations ? -1 : clock_us - before;
}

int hipDriverGetVersion(int* version) { return *version = 1, 0; }
int hipGetLastError(void) { return 0; }
int hipMalloc(void** memory, size_t bytes) { return is_faulty("full") ? 2 : (allocations++, !(*memory = malloc(bytes + 65536))); }
int hipFree(void* memory) { return allocations--, free(memory), 0; }
int hipModuleLoadData(void** module, const void* image) { return is_faulty("other-card") || memcmp(image, "\177ELF", 4); }
int hipModuleGetFunction(void** function, void* module, const char* name) { return *function = (void*)name, 0; }

#define ARGUMENT(type, index) (*(type*)arguments[index])
static void attend_all(void** arguments, int batch, int queries, float* out) {
  const enum ggml_type type = ARGUMENT(size_t, 8) == KV_HEADS * 34 ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;
  for (int b = 0; b < batch; b++)
    for (int i = 0; i < queries; i++)
      for (int h = 0; h < HEADS; h++, out += SIZE) {
        const size_t at = b * ARGUMENT(size_t, 7) + h / (HEADS / KV_HEADS) * ARGUMENT(size_t, 9);
        attend_one(ARGUMENT(float*, 0) + b * ARGUMENT(int, 13) + i * ARGUMENT(int, 14) + h * ARGUMENT(int, 15),
                   ARGUMENT(char*, 1) + at, ARGUMENT(char*, 2) + at, ARGUMENT(size_t, 8),
                   ARGUMENT(ggml_fp16_t*, 5) + (b * queries + i) * ARGUMENT(int, 17),
                   ARGUMENT(int*, 3) ? ARGUMENT(int*, 3)[b] : ARGUMENT(int, 18), type, ARGUMENT(float, 19) * (is_faulty("wrong") ? 1.1f : 1), out);
      }
  clock_us += 5;
}

int hipModuleLaunchKernel(const char* name, int x, int y, int z, int threads, int one, int also_one, int shared, void* stream,
                          void** arguments, void** extra) {
  if (is_faulty("crash")) raise(SIGSEGV);
  if (!strcmp(name, "decode_extent")) {
    const int cells = ARGUMENT(int, 2) * ARGUMENT(int, 3);
    memset(ARGUMENT(int*, 1), 0, x * sizeof(int));
    for (int i = 0; i < x * cells; i++) {
      int *end = ARGUMENT(int*, 1) + i / cells, token = i % ARGUMENT(int, 3);
      if (!ARGUMENT(ggml_fp16_t*, 0)[i] && token >= *end) *end = token + 1;
    }
  } else if (!strcmp(name, "prefill_survey")) {
    return !stream || ARGUMENT(int, 4) != ARGUMENT(int, 3) || x < (ARGUMENT(int, 5) * HEADS / KV_HEADS + 63) / 64;
  } else if (!strcmp(name, "prefill_split") && ARGUMENT(int, 25) == 1) {
    attend_all(arguments, ARGUMENT(int, 23), ARGUMENT(int, 24), ARGUMENT(float*, 22));
  } else if (strstr(name, "_split")) {
    static void* last[21];  // decode's number of queries is compiled in, so the work waits for the merge's count of rows
    static uint64_t values[21];
    for (int i = 0; i < 21; i++) last[i] = memcpy(&values[i], arguments[i], i < 13 ? 8 : 4);
    ARGUMENT(void**, 6)[0] = last, ARGUMENT(intptr_t*, 6)[1] = name[0] == 'p' ? ARGUMENT(int, 23) : z;
  } else {
    const int batch = ARGUMENT(intptr_t*, 0)[1];
    attend_all(ARGUMENT(void***, 0)[0], batch, ARGUMENT(int, 3) / HEADS / batch, ARGUMENT(float*, 2));
  }
  return !stream;
}
