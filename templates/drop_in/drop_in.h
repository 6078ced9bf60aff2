// A library that llama.cpp is started with (LD_PRELOAD), and that takes over its attention.
//
//   hooks.c      the entry points, which fall back to the engine's own
//   verdicts.c   which routes a card may take: from a file, or else from a self-test in a child process
//   trial.c      that self-test
//   attention.c  from one of ggml's nodes to our launches
//   gpu.c        CUDA or HIP
//   table.c      the compiled kernels, and the routes to them

#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOST_DEVICES 16
#define MOST_DECODE_QUERIES 8  // a call with more, and no route of its own, is a prompt's
#define TRIAL_VARIABLE "GPU_ADVISOR_TRIAL"
#define STOCK_ATTENTION "_Z24ggml_cuda_flash_attn_extR25ggml_backend_cuda_contextP11ggml_tensor"

// The starts of two of ggml's structures. No header is needed, since the self-test proves them on each build.
enum { GGML_F32, GGML_F16 };
typedef struct Tensor {
  int type;
  void* buffer;
  int64_t ne[4];
  size_t nb[4];
  int op;
  struct { float scale, max_bias, soft_cap; int32_t precision, unknown[12]; } parameters;
  int32_t flags;
  struct Tensor *q, *k, *v, *mask, *sinks, *unknown[5], *view_of;
  size_t view_offset;
  void* data;
} Tensor;

typedef struct {
  int device;
  struct { const char* text; size_t length; char room[16]; } name;
  void* copy_event;
  void* streams[MOST_DEVICES][8];
} Context;

// table.c
typedef struct { int heads, kv_heads, head_size, value_size, k_type, v_type, latent, soft_cap, sinks, strided, queries; } Shape;
typedef struct { const char *image, *name; int threads, shared_bytes, shared_percent; } Kernel;
typedef struct {
  Shape shape;  // a prompt's has 0 queries: it takes any number, up to `most_queries` over all its sequences
  int most_batch, most_queries, least_length, split, groups, splits, merge, merge_lanes, survey, rows, keys;
} Route;
typedef struct {
  const char* name;
  bool hip, overlaps;
  size_t workspace_bytes;
  int most_batch, extent, route_count;
  const Route* routes;
} Card;
extern const char TABLE_DIGEST[];
extern const Kernel KERNELS[];
extern const Card CARDS[];
extern const int KERNEL_COUNT, CARD_COUNT, SURVEY_WORDS;
extern const size_t TRIAL_BYTES;

// The engine's CUDA or HIP back end, and the functions of its own and of its dependencies that we call.
typedef struct { void* handle; const char* path; } Library;
void* required(const Library* library, const char* name);
#define CALL(library, result, name, parameters) ((result(*) parameters)required(library, name))
void say(const char* format, ...) __attribute__((format(printf, 1, 2)));

// gpu.c
typedef struct { const Library* library; const Card* card; void** functions; void* launcher; } Gpu;
bool is_hip(const Library* library);
bool gpu_load(Gpu* gpu, int kernel);
bool gpu_launch(Gpu* gpu, int kernel, int x, int y, int z, void* stream, void** arguments);
void* gpu_allocate(Gpu* gpu, size_t bytes);
void gpu_free(Gpu* gpu, void* memory);
int driver_version(const Library* library);

// attention.c
bool read_shape(const Tensor* node, Shape* shape);
const Route* route_for(const Card* card, Shape shape, const Tensor* node);
bool attend(Gpu* gpu, const Route* route, const Context* context, const Tensor* node);
void forget(const Context* context);

// verdicts.c and trial.c. A self-test's report is a letter for the card in CARDS, a colon, and one for each route.
enum { FASTER = 'f', SLOWER = 's', WRONG = 'w' };
const char* verdicts_for(const Library* library, int device, const Card** card);
_Noreturn void run_trial(const char* order);
bool attend_on_trial(const Context* context, const Tensor* node);
