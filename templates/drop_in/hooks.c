// The three functions of llama.cpp's that this library stands in for. Each ends in the engine's own, unless we did its work.

#include "drop_in.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define STOCK_DESTRUCTOR "_ZN25ggml_backend_cuda_contextD1Ev"

typedef struct { Gpu gpu; const char* verdicts; } Device;

// One process may hold both a CUDA and a HIP back end, whose functions have the same names.
typedef struct {
  Library library;
  void (*attention)(const Context*, const Tensor*), (*set_device)(int);
  Device devices[MOST_DEVICES];
} Engine;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Engine engines[4];
static int engine_count;
static bool on_trial, testing;
static long calls, taken;

void say(const char* format, ...) {
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "gpu-advisor: %s\n", line);
}

// Only the self-test can get as far as the abort: nothing is asked for outside it that it has not found first.
void* required(const Library* library, const char* name) {
  void* function = library->handle ? dlsym(library->handle, name) : NULL;
  if (!function) say("%s has no %s", library->path, name), abort();
  return function;
}

static Library library_at(const void* address) {
  Dl_info info;
  if (!address || !dladdr(address, &info)) return (Library){0};
  return (Library){dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD), info.dli_fname};
}

// The definition that a loaded object would use if this library were not there.
static void* stock_in(void* handle, const char* name) {
  void* function = handle ? dlsym(handle, name) : NULL;
  return function && library_at(function).handle != library_at(&lock).handle ? function : NULL;
}

// Back ends are opened with RTLD_LOCAL, so RTLD_NEXT does not find them.
static void* next_stock(const char* name, struct link_map** object) {
  if (!*object) dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, object);
  void* function = NULL;
  while (!function && (*object = (*object)->l_next)) function = stock_in(dlopen((*object)->l_name, RTLD_LAZY | RTLD_NOLOAD), name);
  return function;
}

static void* stock_for(const void* caller, const char* name) {
  void* own = stock_in(library_at(caller).handle, name);
  return own ? own : next_stock(name, &(struct link_map*){NULL});
}

static Engine* engine_of(void* attention) {
  for (int i = 0; i < engine_count; i++)
    if (engines[i].attention == attention) return &engines[i];
  if (engine_count == sizeof engines / sizeof *engines) return NULL;
  Engine* engine = &engines[engine_count++];
  engine->attention = attention, engine->library = library_at(attention);
  engine->set_device = dlsym(engine->library.handle, "_Z20ggml_cuda_set_devicei");
  int (*device_count)(void) = dlsym(engine->library.handle, "ggml_backend_cuda_get_device_count");
  if (on_trial) return engine;
  if (!engine->set_device || !device_count) say("stepping aside: %s is not a build that it knows", engine->library.path);
  else
    for (int i = 0, count = device_count(); i < count && i < MOST_DEVICES; i++) {
      Device* device = &engine->devices[i];
      device->gpu.library = &engine->library;
      device->verdicts = verdicts_for(&engine->library, i, &device->gpu.card);
    }
  return engine;
}

// Once for each shape of the heads and each outcome.
static void tell(const Engine* engine, Shape shape, const Route* ours) {
  static Shape told[32];
  static size_t count;
  const bool is_prompt = ours && !ours->shape.queries;
  shape.queries = (ours != NULL) + is_prompt;
  for (size_t i = 0; i < count; i++)
    if (!memcmp(&told[i], &shape, sizeof shape)) return;
  if (testing || count == sizeof told / sizeof *told) return;
  told[count++] = shape;
  const char* (*name)(int) = required(&engine->library, "ggml_type_name");
  say("%s %s attention for %d/%d heads of %d, K %s, V %s", ours ? "took over" : "holds no kernel for some", is_prompt ? "prefill" : "decode",
      shape.heads, shape.kv_heads, shape.head_size, name(shape.k_type), name(shape.v_type));
}

static bool take_over(Engine* engine, const Context* context, const Tensor* node) {
  if (on_trial) return attend_on_trial(context, node);
  if ((unsigned)context->device >= MOST_DEVICES) return false;
  Device* device = &engine->devices[context->device];
  Shape shape;
  if (!device->verdicts || !read_shape(node, &shape)) return false;
  if (context->streams[context->device][1]) {
    say("stepping aside: the engine runs several streams on one card, as with -sm row or GGML_CUDA_GRAPH_OPT=1");
    device->verdicts = NULL;
    return false;
  }
  const Route* route = route_for(device->gpu.card, shape, node);
  if (!route && shape.queries <= MOST_DECODE_QUERIES && node->q->ne[3] == 1) tell(engine, shape, NULL);
  if (!route || (device->verdicts[route - device->gpu.card->routes] != FASTER && !testing)) return false;
  engine->set_device(context->device);
  if (!attend(&device->gpu, route, context, node)) return false;
  tell(engine, shape, route);
  return true;
}

EXPORT void flash_attention(const Context* context, const Tensor* node) __asm__(STOCK_ATTENTION);
void flash_attention(const Context* context, const Tensor* node) {
  static _Thread_local const void* last_caller;  // since finding its library takes far longer than a launch
  static _Thread_local void (*stock)(const Context*, const Tensor*);
  const void* caller = __builtin_return_address(0);
  if (caller != last_caller) stock = stock_for(last_caller = caller, STOCK_ATTENTION);
  pthread_mutex_lock(&lock);
  Engine* engine = engine_of(stock);
  const bool done = engine && take_over(engine, context, node);
  calls++, taken += done;
  pthread_mutex_unlock(&lock);
  if (!done) stock(context, node);
}

EXPORT void end_context(const Context* context) __asm__(STOCK_DESTRUCTOR);
void end_context(const Context* context) {
  // The engine's goes first: it waits until no thread is capturing a graph, which freeing memory would break.
  ((void (*)(const Context*))stock_for(__builtin_return_address(0), STOCK_DESTRUCTOR))(context);
  pthread_mutex_lock(&lock);
  forget(context);
  pthread_mutex_unlock(&lock);
}

// The back ends are loaded by now and the model is not, so the self-test has the card to itself.
EXPORT void llama_backend_init(void) {
  ((void (*)(void))stock_for(__builtin_return_address(0), "llama_backend_init"))();
  pthread_mutex_lock(&lock);
  struct link_map* object = NULL;
  for (void* attention; (attention = next_stock(STOCK_ATTENTION, &object));) engine_of(attention);
  if (!engine_count) say("stepping aside: this llama.cpp has loaded no CUDA or HIP back end");
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void) {
  const char* order = getenv(TRIAL_VARIABLE);
  testing = getenv("GPU_ADVISOR_DROP_IN_TEST");
  if ((on_trial = order)) run_trial(order);
  if (!strncmp(program_invocation_short_name, "llama-", 6) && !dlsym(RTLD_NEXT, "llama_backend_init"))
    say("stepping aside: %s is linked statically; build it with -DBUILD_SHARED_LIBS=ON", program_invocation_short_name);
}

__attribute__((destructor)) static void finish(void) {
  if (testing && calls) say("took over %ld of %ld calls", taken, calls);
}
