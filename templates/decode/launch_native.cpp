// Launches the two kernels through the CUDA or HIP runtime. A call can be captured in a graph.

#include "decode.h"

#ifdef DECODE_HIP
#include <hip/hip_runtime.h>
#endif

#include "kernel.inc"

template <class... Parameters, class... Arguments>
static int launch(void (*kernel)(Parameters...), dim3 grid, int threads, int shared_bytes, void* stream, Arguments... arguments) {
#ifdef DECODE_HIP
  hipLaunchKernelGGL(kernel, grid, dim3(threads), shared_bytes, (hipStream_t)stream, (Parameters)arguments...);
  return hipGetLastError();
#else
  if (shared_bytes) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, DECODE_SHARED_PERCENT);
  }
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {grid, dim3(threads), (size_t)shared_bytes, (cudaStream_t)stream, &overlap, DECODE_OVERLAP};
  return cudaLaunchKernelEx(&config, kernel, (Parameters)arguments...);
#endif
}

int decode_launch(const decode_call* call, void* stream) {
  if (!decode_is_complete(call)) return 1;  // an invalid value, in both runtimes
  const decode_call& c = *call;
  const int rows = c.batch * DECODE_QUERIES * DECODE_HEADS, query = DECODE_HEADS * DECODE_HEAD_SIZE;
  const size_t merging = (size_t)rows * DECODE_VALUE_SIZE / 8 * DECODE_MERGE_LANES;
  if (const int error = launch(decode_split, dim3(DECODE_GROUPS, DECODE_SPLITS, c.batch), DECODE_THREADS, DECODE_SHARED_BYTES,
                               stream, c.q, c.k.data, c.v.data, c.lengths, c.pages, c.mask, c.workspace, c.k.outer, c.k.token,
                               c.k.head, c.v.outer, c.v.token, c.v.head, DECODE_QUERIES * query, query, DECODE_HEAD_SIZE,
                               c.page_stride, c.mask_stride, 0, c.scale, c.soft_cap))
    return error;
  return launch(decode_merge, dim3((merging + DECODE_MERGE_THREADS - 1) / DECODE_MERGE_THREADS), DECODE_MERGE_THREADS, 0, stream,
                c.workspace, c.sinks, c.out, rows, c.out_scale);
}
