// Stands in for libcuda, with its real header, as far as the pool needs it. The memory is that of the stand-in for HIP.

#include "fake_hip.c"

#include <cuda.h>
#include <dlfcn.h>

static CUcontext contexts[8];
static int depth;
#define IN_CONTEXT(call) (depth ? (device = (char*)contexts[depth] - (char*)0 - 1, call) : CUDA_ERROR_INVALID_CONTEXT)

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags, CUdriverProcAddressQueryResult* found) {
  Dl_info self;
  char newer[128];
  dladdr(cuInit, &self), snprintf(newer, sizeof newer, "%s_v2", name);
  void* library = dlopen(self.dli_fname, RTLD_NOW);
  *function = dlsym(library, newer) ?: dlsym(library, name);
  return CUDA_SUCCESS;
}
CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_INVALID_VALUE";
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* count) { return hipGetDeviceCount(count); }
CUresult cuDeviceGet(CUdevice* card, int id) { *card = id; return id == 0 || id == 1 ? SUCCESS : INVALID_VALUE; }
CUresult cuDeviceGetName(char* text, int length, CUdevice card) { snprintf(text, length, "stand-in"); return CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice card) { return hipDeviceGetPCIBusId(text, length, card); }
CUresult cuDeviceTotalMem(size_t* total, CUdevice card) { *total = TOTAL; return CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice card) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED && setting("virtual_memory", 1);
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice card) { *context = (CUcontext)(card + 1L); return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { if (depth) abort(); contexts[++depth] = context; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { *context = contexts[depth--]; return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return IN_CONTEXT(hipDeviceSynchronize()); }
CUresult cuMemGetInfo(size_t* free, size_t* total) { return IN_CONTEXT(hipMemGetInfo(free, total)); }
CUresult cuMemAlloc(CUdeviceptr* at, size_t size) { return IN_CONTEXT(hipMalloc((void**)at, size)); }
CUresult cuMemFree(CUdeviceptr at) { return IN_CONTEXT(hipFree((void*)at)); }
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { return IN_CONTEXT(hipMemcpy((void*)to, (void*)from, size, COPY_DEFAULT)); }

// The two makers' structures and numbers are alike.
CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp* properties, CUmemAllocationGranularity_flags option) {
  return IN_CONTEXT(hipMemGetAllocationGranularity(size, (void*)properties, option));
}
CUresult cuMemAddressReserve(CUdeviceptr* at, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
  return hipMemAddressReserve((void**)at, size, alignment, (void*)hint, flags);
}
CUresult cuMemAddressFree(CUdeviceptr at, size_t size) { return hipMemAddressFree((void*)at, size); }
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties, unsigned long long flags) {
  return IN_CONTEXT(hipMemCreate((void**)handle, size, (void*)properties, flags));
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return hipMemRelease((void*)handle); }
CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return hipMemMap((void*)at, size, offset, (void*)handle, flags);
}
CUresult cuMemUnmap(CUdeviceptr at, size_t size) { return hipMemUnmap((void*)at, size); }
CUresult cuMemSetAccess(CUdeviceptr at, size_t size, const CUmemAccessDesc* access, size_t count) {
  return IN_CONTEXT(hipMemSetAccess((void*)at, size, (void*)access, count));
}
