// Launches the two kernels through OpenCL. Each thread builds them at its first call in a context.

#include <CL/cl.h>

#include <array>
#include <map>

#include "decode.h"

static const char* SOURCE =
#include "kernel.inc"
    ;

template <class... Arguments>
static cl_int launch(cl_kernel kernel, std::array<size_t, 3> grid, size_t threads, cl_command_queue queue, Arguments... arguments) {
  cl_uint index = 0;
  cl_int error = CL_SUCCESS;
  ((error = error ? error : clSetKernelArg(kernel, index++, sizeof arguments, &arguments)), ...);
  const size_t items[] = {grid[0] * threads, grid[1], grid[2]}, group[] = {threads, 1, 1};
  return error ? error : clEnqueueNDRangeKernel(queue, kernel, 3, nullptr, items, group, 0, nullptr, nullptr);
}

int decode_launch(const decode_call* call, void* stream) {
  if (!decode_is_complete(call)) return CL_INVALID_VALUE;
  const cl_command_queue queue = (cl_command_queue)stream;
  cl_context context;
  cl_int error = clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, nullptr);
  if (error) return error;

  thread_local std::map<cl_context, std::array<cl_kernel, 2>> built;
  auto& [split, merge] = built[context];
  if (!merge) {
    const cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, nullptr, &error);
    if (!error) error = clBuildProgram(program, 0, nullptr, "", nullptr, nullptr);
    if (!error) split = clCreateKernel(program, "decode_split", &error);
    if (!error) merge = clCreateKernel(program, "decode_merge", &error);
    if (program) clReleaseProgram(program);
    if (error) return error;
  }

  const decode_call& c = *call;
  const int rows = c.batch * DECODE_QUERIES * DECODE_HEADS, query = DECODE_HEADS * DECODE_HEAD_SIZE;
  const size_t merging = (size_t)rows * DECODE_VALUE_SIZE / 8 * DECODE_MERGE_LANES;
  error = launch(split, {DECODE_GROUPS, DECODE_SPLITS, (size_t)c.batch}, DECODE_THREADS, queue, c.q, c.k.data, c.v.data,
                 c.lengths, c.pages, c.mask, c.workspace, c.k.outer, c.k.token, c.k.head, c.v.outer, c.v.token, c.v.head,
                 DECODE_QUERIES * query, query, DECODE_HEAD_SIZE, c.page_stride, c.mask_stride, 0, c.scale, c.soft_cap);
  if (error) return error;
  return launch(merge, {(merging + DECODE_MERGE_THREADS - 1) / DECODE_MERGE_THREADS, 1, 1}, DECODE_MERGE_THREADS, queue,
                c.workspace, c.sinks, c.out, rows, c.out_scale);
}
