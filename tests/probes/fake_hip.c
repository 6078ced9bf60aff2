// Stands in for libamdhip64 under the real hip-python, with the C signatures that hip-python documents.
// It has two 4 GiB cards, keeps amdgpu's sysfs counter true, and runs no kernel. Like ROCm on the RX 9070 XT,
// its own figure for free memory is too low. FAKE_HIP names its folder, and FAKE_HIP_FAULT a call to fail in.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1ull << 20)
enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, COPY_DEFAULT = 4, CAPTURE_RELAXED = 2 };
static const size_t TOTAL = 4096 * MIB, CONTEXT = 150 * MIB, UNDERSTATED = 1200 * MIB;

static int device, capturing;
static size_t used[2];
static struct { void* at; size_t size; int device; } blocks[4096];
static char handle;

static FILE* file(const char* name, int number, const char* mode) {
  char format[512], path[512];
  snprintf(format, sizeof format, "%s/%s", getenv("FAKE_HIP"), name);
  snprintf(path, sizeof path, format, number);
  return fopen(path, mode);
}

static void use(int card, long long change) {
  const char* counter = "sys/bus/pci/drivers/amdgpu/0000:0%d:00.0/mem_info_vram_used";
  FILE* f = file(counter, card + 3, "r");
  if (fscanf(f, "%zu", &used[card]) != 1) abort();
  fclose(f);
  fprintf(f = file(counter, card + 3, "w"), "%zu\n", used[card] += change);
  fclose(f);
}

static void fault(const char* call) {
  const char* wanted = getenv("FAKE_HIP_FAULT");
  if (wanted && strstr(wanted, call)) strstr(wanted, "hang") ? sleep(600) : raise(SIGSEGV);
}

int hipGetDeviceCount(int* count) { *count = 2; return SUCCESS; }
int hipSetDevice(int id) { device = id; return id == 0 || id == 1 ? SUCCESS : INVALID_VALUE; }
int hipGetDevicePropertiesR0600(void* properties, int id) {
  FILE* f = file("properties", 0, "rb");
  size_t count = fread(properties, 1, 4096, f);
  fclose(f);
  return count ? SUCCESS : INVALID_VALUE;
}
int hipDeviceGetPCIBusId(char* text, int length, int id) { snprintf(text, length, "0000:0%d:00.0", id + 3); return SUCCESS; }
int hipStreamCreate(void** stream) { use(device, CONTEXT); *stream = &handle; return SUCCESS; }
int hipMemGetInfo(size_t* free, size_t* total) { *free = TOTAL - used[device] - UNDERSTATED, *total = TOTAL; return SUCCESS; }

int hipMalloc(void** at, size_t size) {
  if (used[device] + size > TOTAL) return OUT_OF_MEMORY;
  int i = 0;
  while (blocks[i].at) i++;
  *at = blocks[i].at = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  use(blocks[i].device = device, blocks[i].size = size);
  return SUCCESS;
}
int hipFree(void* at) {
  for (int i = 0; i < 4096; i++)
    if (blocks[i].at == at) {
      munmap(at, blocks[i].size), blocks[i].at = 0, use(blocks[i].device, -blocks[i].size);
      return SUCCESS;
    }
  return INVALID_VALUE;
}
int hipHostMalloc(void** at, size_t size, unsigned flags) { fault("hipHostMalloc"); *at = malloc(size); return SUCCESS; }
int hipHostFree(void* at) { free(at); return SUCCESS; }
int hipMemcpyAsync(void* to, const void* from, size_t size, int kind, void* stream) {
  if (size < 32 * MIB) memcpy(to, from, size);  // larger copies are only ever timed
  return kind == COPY_DEFAULT && stream == &handle ? SUCCESS : INVALID_VALUE;
}

int hipModuleLoadData(void** module, const void* image) { *module = &handle; return memcmp(image, "\177ELF", 4) ? INVALID_VALUE : SUCCESS; }
int hipModuleGetFunction(void** function, void* module, const char* name) { *function = strdup(name); return SUCCESS; }
int hipModuleLaunchKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                          unsigned shared, void* stream, void** parameters, void** extra) {
  if (!strcmp(function, "decode_split")) {
    FILE* f = file("launches", 0, "a");
    fprintf(f, "%u %u %u %u %u %u %u %d %llu %g %g\n", gx, gy, gz, bx, by, bz, shared, **(int**)parameters[3],
            *(unsigned long long*)parameters[8], *(float*)parameters[19], **(float**)parameters[0]);
    fclose(f);
  }
  return parameters && !extra && stream == &handle ? SUCCESS : INVALID_VALUE;
}

int hipStreamSynchronize(void* stream) { return capturing ? INVALID_VALUE : SUCCESS; }
int hipEventCreate(void** event) { *event = &handle; return SUCCESS; }
int hipEventRecord(void* event, void* stream) { return event == &handle && stream == &handle ? SUCCESS : INVALID_VALUE; }
int hipEventSynchronize(void* event) { return SUCCESS; }
int hipEventElapsedTime(float* milliseconds, void* start, void* stop) { *milliseconds = 4; return SUCCESS; }
int hipStreamBeginCapture(void* stream, int mode) { return mode == CAPTURE_RELAXED && !capturing++ ? SUCCESS : INVALID_VALUE; }
int hipStreamEndCapture(void* stream, void** graph) { *graph = &handle; return capturing-- ? SUCCESS : INVALID_VALUE; }
int hipGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long flags) { *executable = graph; return SUCCESS; }
int hipGraphLaunch(void* executable, void* stream) { return executable == &handle && stream == &handle ? SUCCESS : INVALID_VALUE; }
int hipGraphDestroy(void* graph) { return SUCCESS; }
int hipGraphExecDestroy(void* executable) { return SUCCESS; }
int hipDeviceCanAccessPeer(int* can, int id, int peer) { *can = id != peer; return SUCCESS; }
int hipDeviceEnablePeerAccess(int peer, unsigned flags) { return peer != device && !flags ? SUCCESS : INVALID_VALUE; }
int hipDeviceDisablePeerAccess(int peer) { return peer != device ? SUCCESS : INVALID_VALUE; }
