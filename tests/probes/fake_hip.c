// Stands in for libamdhip64 under the real hip-python, with the C signatures that hip-python documents.
// It has two 4 GiB cards, keeps amdgpu's sysfs counter true, and runs no kernel. Like ROCm on the RX 9070 XT,
// its own figure for free memory is too low, and a released piece comes back only a little after its addresses are freed.
// FAKE_HIP names its folder, and FAKE_HIP_FAULT a call to crash or hang in. A file in the folder's settings/ overrides
// each `setting` below. The virtual-memory calls really map and unmap, so a stale pointer faults, and are listed in `calls`.

#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hip/hip_runtime_api.h"

#define MIB (1ull << 20)
enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, COPY_DEFAULT = 4, CAPTURE_RELAXED = 2 };
static const size_t TOTAL = 4096 * MIB, CONTEXT = 150 * MIB;

static int device, capturing, last_error;
static size_t used[2];
static struct { void* at; size_t size; int device; } blocks[4096];
static char handle;

static FILE* file(const char* name, int number, const char* mode) {
  char format[512], path[512];
  snprintf(format, sizeof format, "%s/%s", getenv("FAKE_HIP"), name);
  snprintf(path, sizeof path, format, number);
  return fopen(path, mode);
}

static long long setting(const char* name, long long usual) {
  char path[128];
  snprintf(path, sizeof path, "settings/%s", name);
  FILE* f = file(path, 0, "r");
  if (f && (fscanf(f, "%lld", &usual) != 1 || fclose(f))) abort();
  return usual;
}

static void use(int card, long long change) {
  const char* counter = "sys/bus/pci/drivers/amdgpu/0000:%02x:00.0/mem_info_vram_used";
  const int bus = setting("first_bus", 3) + card;
  FILE* f = file(counter, bus, "r");
  if (fscanf(f, "%zu", &used[card]) != 1) abort();
  fclose(f);
  if (!change) return;
  fprintf(f = file(counter, bus, "w"), "%zu\n", used[card] += change);
  fclose(f);
}

static void fault(const char* call) {
  const char* wanted = getenv("FAKE_HIP_FAULT");
  if (wanted && strstr(wanted, call)) strstr(wanted, "hang") ? sleep(600) : raise(SIGSEGV);
}

// Lists a call, and says whether it is to fail. The setting with its name counts the calls until one does, once.
static int refuses(const char* call) {
  FILE* f = file("calls", 0, "a");
  fprintf(f, "%s\n", call), fclose(f);
  const long long left = setting(call, 0);
  char path[128];
  snprintf(path, sizeof path, "settings/%s", call);
  if (left) fprintf(f = file(path, 0, "w"), "%lld\n", left - 1), fclose(f);
  return left == 1;
}
#define REQUIRE(condition) if (refuses(__func__) || !(condition)) return last_error = INVALID_VALUE

int hipGetDeviceCount(int* count) { *count = 2; return SUCCESS; }
int hipSetDevice(int id) { device = id; return id == 0 || id == 1 ? SUCCESS : INVALID_VALUE; }
int hipGetDevicePropertiesR0600(void* properties, int id) {
  FILE* f = file("properties", 0, "rb");
  size_t count = fread(properties, 1, 4096, f);
  fclose(f);
  return count ? SUCCESS : INVALID_VALUE;
}
int hipDeviceGetPCIBusId(char* text, int length, int id) { snprintf(text, length, "0000:%02llX:00.0", setting("first_bus", 3) + id); return SUCCESS; }
int hipStreamCreate(void** stream) { use(device, CONTEXT); *stream = &handle; return SUCCESS; }
int hipGetDevice(int* id) { *id = device; return SUCCESS; }
int hipGetLastError(void) { const int error = last_error; last_error = SUCCESS; return error; }
const char* hipGetErrorName(int error) { return error == OUT_OF_MEMORY ? "hipErrorOutOfMemory" : "hipErrorInvalidValue"; }
int hipDeviceGetAttribute(int* value, int attribute, int id) {
  if (id < 0 || id > 1) return INVALID_VALUE;
  if (attribute == hipDeviceAttributeIntegrated) *value = setting("integrated", 0);
  else if (attribute == hipDeviceAttributeVirtualMemoryManagementSupported) *value = setting("virtual_memory", 1);
  else return INVALID_VALUE;
  return SUCCESS;
}

// Time passes by readings of free memory, so that no test rests on a clock.
static long long pending[2], readings_left, host_used;
static long long room(int card) { return use(card, 0), setting("integrated", 0) ? 15536 * MIB - host_used : TOTAL - used[card]; }
static void take(int card, long long size) { setting("integrated", 0) ? host_used += size : (use(card, size), 0); }
static void give_back(int card, long long size) {
  if ((readings_left = setting("lag", 3))) pending[card] += size;
  else take(card, -size);
}
int hipMemGetInfo(size_t* free, size_t* total) {
  if (readings_left && !--readings_left)
    for (int card = 0; card < 2; card++) take(card, -pending[card]), pending[card] = 0;
  const long long said = room(device) + setting("misreport_mib", -1200) * (long long)MIB;
  *free = said > 0 ? said : 0, *total = setting("integrated", 0) ? 15536 * MIB : TOTAL;
  return SUCCESS;
}

int hipMalloc(void** at, size_t size) {
  if (refuses(__func__) || room(device) < (long long)size) return last_error = OUT_OF_MEMORY;
  int i = 0;
  while (blocks[i].at) i++;
  *at = blocks[i].at = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  take(blocks[i].device = device, blocks[i].size = size);
  return SUCCESS;
}
int hipFree(void* at) {
  REQUIRE(at);
  for (int i = 0; i < 4096; i++)
    if (blocks[i].at == at) {
      munmap(at, blocks[i].size), blocks[i].at = 0, take(blocks[i].device, -blocks[i].size);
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

enum { ON_RELEASE, WITH_ADDRESSES, NEVER };
static struct range { char* at; size_t size; long long owed[2]; } ranges[64];
static struct piece { int file, device; size_t size; char* at; struct range* last; } pieces[4096];
#define FIND(table, test) ({ __typeof__(&*table) it = table, end = table + sizeof table / sizeof *table; \
                             while (it < end && !(test)) it++; it < end ? it : 0; })
static void* blank(void* at, size_t size, int how) { return mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | how, -1, 0); }
static size_t granule(void) { return setting("granule", 4096); }
static long long charged(size_t size) { const size_t page = setting("page", 2 * MIB); return size / page * page; }
static int is_for_this_card(const hipMemAllocationProp* p) {
  return p->type == hipMemAllocationTypePinned && p->location.type == hipMemLocationTypeDevice && p->location.id == device;
}

int hipMemGetAllocationGranularity(size_t* size, const hipMemAllocationProp* properties, int option) {
  *size = granule();
  return is_for_this_card(properties) && option == hipMemAllocationGranularityMinimum ? SUCCESS : INVALID_VALUE;
}
int hipMemAddressReserve(void** at, size_t size, size_t alignment, void* hint, unsigned long long flags) {
  REQUIRE(size && size % granule() == 0 && !flags);
  const int moves = hint && setting("moves", 0);
  if (moves) blank(hint, 4096, MAP_FIXED);  // as another thread might
  if ((*at = blank(hint, size, 0)) == MAP_FAILED) return last_error = OUT_OF_MEMORY;
  if (moves) munmap(hint, 4096);
  *FIND(ranges, !it->at) = (struct range){*at, size};
  return SUCCESS;
}
int hipMemAddressFree(void* at, size_t size) {
  struct range* range = FIND(ranges, it->at == at && it->size == size);  // a part of one cannot be freed
  REQUIRE(range && !FIND(pieces, it->at && it->last == range));
  for (int card = 0; card < 2; card++)
    if (range->owed[card]) give_back(card, range->owed[card]);
  for (struct piece* piece; (piece = FIND(pieces, it->last == range));) piece->last = 0;
  munmap(at, size), range->at = 0;
  return SUCCESS;
}
int hipMemCreate(void** handle, size_t size, const hipMemAllocationProp* properties, unsigned long long flags) {
  REQUIRE(size && size % granule() == 0 && is_for_this_card(properties) && !flags);
  if (room(device) < (long long)size) return last_error = OUT_OF_MEMORY;
  struct piece* piece = *handle = FIND(pieces, !it->size);
  *piece = (struct piece){memfd_create("piece", 0), device, size};
  take(device, charged(size));
  return ftruncate(piece->file, size);
}
int hipMemRelease(void* handle) {
  struct piece* piece = FIND(pieces, it == handle && it->size);
  REQUIRE(piece && !piece->at);
  const long long size = charged(piece->size), returns = setting("returns", WITH_ADDRESSES);
  if (returns == WITH_ADDRESSES && piece->last) take(piece->device, -(size / 10)), piece->last->owed[piece->device] += size - size / 10;
  else if (returns != NEVER) give_back(piece->device, size);
  close(piece->file), *piece = (struct piece){0};
  return SUCCESS;
}
int hipMemMap(void* at, size_t size, size_t offset, void* handle, unsigned long long flags) {
  struct piece* piece = FIND(pieces, it == handle && it->size == size);
  struct range* range = FIND(ranges, it->at && it->at <= (char*)at && (char*)at + size <= it->at + it->size);
  REQUIRE(piece && !piece->at && range && !FIND(pieces, it->at == at) && !offset && !flags);
  piece->at = mmap(at, size, PROT_NONE, MAP_SHARED | MAP_FIXED, piece->file, 0), piece->last = range;
  return SUCCESS;
}
int hipMemSetAccess(void* at, size_t size, const hipMemAccessDesc* access, size_t count) {
  REQUIRE(FIND(pieces, it->at == at && it->size == size) && count == 1 && access->flags == hipMemAccessFlagsProtReadWrite &&
          access->location.type == hipMemLocationTypeDevice && access->location.id == device);
  return mprotect(at, size, PROT_READ | PROT_WRITE);
}
int hipMemUnmap(void* at, size_t size) {
  struct piece* piece = FIND(pieces, it->at == at && it->size == size);
  REQUIRE(piece);
  blank(at, size, MAP_FIXED), piece->at = 0;
  return SUCCESS;
}
int hipDeviceSynchronize(void) { REQUIRE(1); return SUCCESS; }
int hipMemcpy(void* to, const void* from, size_t size, int kind) { memcpy(to, from, size); return kind == COPY_DEFAULT ? SUCCESS : INVALID_VALUE; }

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
