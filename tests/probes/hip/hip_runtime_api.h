// As much of HIP's interface as the pool's header uses. The stand-in reads its structures through this file too, and
// the real hip-python fills them, so a layout or a number that differed from HIP's would fail a test.

#include <stddef.h>

enum { hipSuccess = 0, hipErrorOutOfMemory = 2, hipMemcpyDefault = 4 };
enum { hipDeviceAttributeIntegrated = 16, hipDeviceAttributeVirtualMemoryManagementSupported = 89 };
enum { hipMemAllocationTypePinned = 1, hipMemLocationTypeDevice = 1, hipMemAccessFlagsProtReadWrite = 3 };
enum { hipMemAllocationGranularityMinimum = 0 };

typedef int hipError_t;
typedef void* hipMemGenericAllocationHandle_t;
typedef struct { int type, id; } hipMemLocation;
typedef struct { int type, requestedHandleType; hipMemLocation location; void* win32HandleMetaData; int allocFlags; } hipMemAllocationProp;
typedef struct { hipMemLocation location; int flags; } hipMemAccessDesc;

#ifdef __cplusplus
extern "C" {
#endif
int hipGetLastError(void), hipGetDevice(int*), hipSetDevice(int), hipDeviceSynchronize(void);
int hipDeviceGetAttribute(int*, int, int), hipDeviceGetPCIBusId(char*, int, int);
int hipMalloc(void**, size_t), hipFree(void*), hipMemcpy(void*, const void*, size_t, int), hipMemGetInfo(size_t*, size_t*);
int hipMemGetAllocationGranularity(size_t*, const hipMemAllocationProp*, int);
int hipMemAddressReserve(void**, size_t, size_t, void*, unsigned long long), hipMemAddressFree(void*, size_t);
int hipMemCreate(void**, size_t, const hipMemAllocationProp*, unsigned long long), hipMemRelease(void*);
int hipMemMap(void*, size_t, size_t, void*, unsigned long long), hipMemUnmap(void*, size_t);
int hipMemSetAccess(void*, size_t, const hipMemAccessDesc*, size_t);
const char* hipGetErrorName(int);
#ifdef __cplusplus
}
#endif
