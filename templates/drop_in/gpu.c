// The driver is reached by name, in the engine's own process, so nothing is linked and no toolkit is needed.

#include "drop_in.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { MAX_DYNAMIC_SHARED_BYTES = 8, SHARED_CARVEOUT = 9, PROGRAMMATIC_SERIALIZATION = 6 };
typedef struct { int id; _Alignas(8) int value[16]; } LaunchAttribute;
typedef struct { unsigned grid[3], block[3], shared_bytes; void* stream; LaunchAttribute* attributes; unsigned count; } LaunchConfig;

bool is_hip(const Library* library) { return dlsym(library->handle, "hipModuleLoadData"); }

static Library driver_of(const Library* library) {
  return is_hip(library) ? *library : (Library){dlopen("libcuda.so.1", RTLD_LAZY), "libcuda.so.1"};
}

static void* driver(const Library* library, const char* cuda, const char* hip) {
  const Library own = driver_of(library);
  return required(&own, is_hip(library) ? hip : cuda);
}
#define DRIVER(library, cuda, hip, parameters) ((int(*) parameters)driver(library, cuda, hip))

// HIP would keep an error of ours for the engine's next check, which then aborts.
static bool succeeded(const Gpu* gpu, int status) {
  if (status && gpu->card->hip) CALL(gpu->library, int, "hipGetLastError", (void))();
  return !status;
}

bool gpu_load(Gpu* gpu, int kernel) {
  if (!gpu->functions) {
    gpu->launcher = driver(gpu->library, "cuLaunchKernelEx", "hipModuleLaunchKernel");
    if (!(gpu->functions = calloc(KERNEL_COUNT, sizeof(void*)))) return false;
  }
  if (gpu->functions[kernel]) return true;
  const Kernel* k = &KERNELS[kernel];
  void *module, *function;
  int status = DRIVER(gpu->library, "cuModuleLoadData", "hipModuleLoadData", (void**, const void*))(&module, k->image);
  if (!status)
    status = DRIVER(gpu->library, "cuModuleGetFunction", "hipModuleGetFunction", (void**, void*, const char*))(&function, module, k->name);
  if (!status && k->shared_bytes) {
    int (*set)(void*, int, int) = driver(gpu->library, "cuFuncSetAttribute", "hipFuncSetAttribute");
    status = set(function, MAX_DYNAMIC_SHARED_BYTES, k->shared_bytes) || set(function, SHARED_CARVEOUT, k->shared_percent);
  }
  if (!status) gpu->functions[kernel] = function;
  return succeeded(gpu, status);
}

bool gpu_launch(Gpu* gpu, int kernel, int x, int y, int z, void* stream, void** arguments) {
  if (!gpu_load(gpu, kernel)) return false;
  const Kernel* k = &KERNELS[kernel];
  if (gpu->card->hip) {
    int (*launch)(void*, int, int, int, int, int, int, int, void*, void**, void**) = gpu->launcher;
    return succeeded(gpu, launch(gpu->functions[kernel], x, y, z, k->threads, 1, 1, k->shared_bytes, stream, arguments, NULL));
  }
  LaunchAttribute overlap = {PROGRAMMATIC_SERIALIZATION, {1}};
  const LaunchConfig config = {{x, y, z}, {k->threads, 1, 1}, k->shared_bytes, stream, &overlap, gpu->card->overlaps};
  int (*launch)(const LaunchConfig*, void*, void**, void**) = gpu->launcher;
  return succeeded(gpu, launch(&config, gpu->functions[kernel], arguments, NULL));
}

void* gpu_allocate(Gpu* gpu, size_t bytes) {
  void* memory;
  return succeeded(gpu, DRIVER(gpu->library, "cuMemAlloc_v2", "hipMalloc", (void**, size_t))(&memory, bytes)) ? memory : NULL;
}

void gpu_free(Gpu* gpu, void* memory) { succeeded(gpu, DRIVER(gpu->library, "cuMemFree_v2", "hipFree", (void*))(memory)); }

int driver_version(const Library* library) {
  int version = 0;
  if (driver_of(library).handle) DRIVER(library, "cuDriverGetVersion", "hipDriverGetVersion", (int*))(&version);
  return version;
}
