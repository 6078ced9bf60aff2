// What a self-test needs: a device, its memory, small floats, and a way to compare.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

static void require(int error, const char* what) {
  if (error) std::printf("%s failed with error %d\n", what, error), std::exit(1);
}

#ifdef CL_TARGET_OPENCL_VERSION
#include <CL/cl.h>

static cl_context context;
static void* open_stream() {
  cl_platform_id platforms[16];
  cl_uint count;
  cl_device_id device = nullptr;
  cl_int error;
  require(clGetPlatformIDs(16, platforms, &count), "finding OpenCL");
  for (cl_device_type type : {cl_device_type(CL_DEVICE_TYPE_GPU), cl_device_type(CL_DEVICE_TYPE_ALL)})
    for (cl_uint i = 0; i < std::min(count, 16u) && !device; i++) clGetDeviceIDs(platforms[i], type, 1, &device, nullptr);
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &error);
  require(error, "opening a device");
  return clCreateCommandQueue(context, device, 0, nullptr);
}
static void* to_device(const void* data, size_t size) {
  return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, const_cast<void*>(data), nullptr);
}
static int read_back(void* stream, void* to, void* from, size_t size) {
  return clEnqueueReadBuffer((cl_command_queue)stream, (cl_mem)from, CL_TRUE, 0, size, to, 0, nullptr, nullptr);
}

#else
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define API(name) hip##name
#else
#include <cuda_runtime.h>
#define API(name) cuda##name
#endif

static void* open_stream() { return nullptr; }
static void* to_device(const void* data, size_t size) {
  void* buffer;
  require(API(Malloc)(&buffer, size), "allocating");
  require(API(Memcpy)(buffer, data, size, API(MemcpyHostToDevice)), "copying");
  return buffer;
}
static int read_back(void*, void* to, void* from, size_t size) { return API(Memcpy)(to, from, size, API(MemcpyDeviceToHost)); }
#endif

template <class T> static void* to_device(const std::vector<T>& values) { return to_device(values.data(), values.size() * sizeof(T)); }
template <class T> static std::vector<T> to_host(void* stream, const void* buffer, size_t count) {
  std::vector<T> values(count);
  require(read_back(stream, values.data(), const_cast<void*>(buffer), count * sizeof(T)), "a kernel");
  return values;
}

static std::mt19937 generator;

static double from_bits(unsigned bits, int exponent_bits, int mantissa_bits) {
  const int exponent = bits >> mantissa_bits & ((1 << exponent_bits) - 1), bias = (1 << (exponent_bits - 1)) - 1;
  const int mantissa = (bits & ((1 << mantissa_bits) - 1)) | (exponent ? 1 << mantissa_bits : 0);
  return std::ldexp(bits >> (exponent_bits + mantissa_bits) & 1 ? -mantissa : mantissa, std::max(exponent, 1) - bias - mantissa_bits);
}

// Of either sign, from 2^top / 8 up to 2^top.
static unsigned random_bits(int exponent_bits, int mantissa_bits, int top) {
  const unsigned exponent = (1 << (exponent_bits - 1)) - 2 + top - generator() % 3;
  return (generator() % 2 << exponent_bits | exponent) << mantissa_bits | generator() % (1 << mantissa_bits);
}

// As a share of the size of what was expected. Infinite for a NaN.
template <class T> static double error_of(const T* found, const std::vector<double>& expected) {
  double distance = 0, size = 1e-60;
  for (size_t i = 0; i < expected.size(); i++) distance += std::pow(found[i] - expected[i], 2), size += expected[i] * expected[i];
  return std::isnan(distance) ? INFINITY : std::sqrt(distance / size);
}

static bool report(const char* what, double error, double limit) {
  std::printf("%s: the error of %s is %.1e, and the limit %.1e\n", error <= limit ? "ok" : "WRONG", what, error, limit);
  return error <= limit;
}
