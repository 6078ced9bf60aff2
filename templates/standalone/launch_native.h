// LAUNCH queues a kernel through the CUDA or HIP runtime, and gives 0 or its error code. It can be captured in a graph.

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

constexpr int INVALID_CALL = 1;  // an invalid value, in both runtimes

struct Geometry {
  size_t x, y, z;  // work-groups
  int threads, overlap, shared_bytes = 0, shared_percent = 0;
};

#define LAUNCH(...) launch(__VA_ARGS__)
template <class... Parameters, class... Arguments>
static int launch(void (*kernel)(Parameters...), Geometry at, void* stream, Arguments... arguments) {
  const dim3 grid(at.x, at.y, at.z), group(at.threads);
#ifdef __HIP__
  hipLaunchKernelGGL(kernel, grid, group, at.shared_bytes, (hipStream_t)stream, (Parameters)arguments...);
  return hipGetLastError();
#else
  if (at.shared_bytes) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, at.shared_bytes);
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, at.shared_percent);
  }
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {grid, group, (size_t)at.shared_bytes, (cudaStream_t)stream, &overlap, (unsigned)at.overlap};
  return cudaLaunchKernelEx(&config, kernel, (Parameters)arguments...);
#endif
}

#include "kernel.inc"
