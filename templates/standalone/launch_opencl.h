// LAUNCH queues a kernel through OpenCL, and gives 0 or its error code. Each thread builds the source at its first call in
// a context. An argument must have the size that the kernel declares.

#include <CL/cl.h>

#include <map>
#include <string>

constexpr int INVALID_CALL = CL_INVALID_VALUE;

struct Geometry {
  size_t x, y, z;  // work-groups
  int threads, overlap, shared_bytes = 0, shared_percent = 0;
};

static cl_kernel kernel_named(const char* name, cl_command_queue queue, cl_int& error) {
  static const char* source =
#include "kernel.inc"
      ;
  thread_local std::map<cl_context, std::pair<cl_program, std::map<std::string, cl_kernel>>> built;
  cl_context context;
  if ((error = clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, nullptr))) return nullptr;
  auto& [program, kernels] = built[context];
  if (!program) {
    const cl_program made = clCreateProgramWithSource(context, 1, &source, nullptr, &error);
    if (error) return nullptr;
    if ((error = clBuildProgram(made, 0, nullptr, "", nullptr, nullptr))) return clReleaseProgram(made), nullptr;
    program = made;
  }
  cl_kernel& kernel = kernels[name];
  return kernel ? kernel : kernel = clCreateKernel(program, name, &error);
}

#define LAUNCH(kernel, ...) launch(#kernel, __VA_ARGS__)
template <class... Arguments>
static int launch(const char* name, Geometry at, void* stream, Arguments... arguments) {
  const cl_command_queue queue = (cl_command_queue)stream;
  cl_uint index = 0;
  cl_int error;
  const cl_kernel kernel = kernel_named(name, queue, error);
  ((error = error ? error : clSetKernelArg(kernel, index++, sizeof arguments, &arguments)), ...);
  const size_t items[] = {at.x * at.threads, at.y, at.z}, group[] = {(size_t)at.threads, 1, 1};
  return error ? error : clEnqueueNDRangeKernel(queue, kernel, 3, nullptr, items, group, 0, nullptr, nullptr);
}
