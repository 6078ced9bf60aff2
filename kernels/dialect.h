// One spelling for CUDA, HIP and OpenCL C. It includes nothing, so no toolkit is needed.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
#if defined(__OPENCL_VERSION__) && (defined(__x86_64__) || defined(__aarch64__))
#define UNROLL  // a CPU keeps no array in registers, and takes ten times as long to compile the unrolled barriers
#define UNROLL_BY_4
#else
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_4 _Pragma("unroll 4")
#endif

#ifdef __OPENCL_VERSION__

typedef ulong u64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define RESIDENT_KERNEL(threads, groups) KERNEL(threads)
#define DEVICE static inline __attribute__((always_inline))  // PoCL crashes on a call that takes a SHARED pointer
#define GLOBAL __global
#define SHARED __local
#define LOCAL __local  // of a pointer to what is SHARED
#define THREAD ((int)get_local_id(0))
#define GROUP_X ((int)get_group_id(0))
#define GROUP_Y ((int)get_group_id(1))
#define GROUP_Z ((int)get_group_id(2))
#define GROUPS_X ((int)get_num_groups(0))
#define GROUPS_Y ((int)get_num_groups(1))
#define GROUPS_Z ((int)get_num_groups(2))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)  // both, as __syncthreads orders both
#define fmaxf fmax
#define fminf fmin
#define fmaf fma
#define fabsf fabs
#define sqrtf sqrt
#define rsqrtf rsqrt
#define atomicAdd atomic_add
#define float_from_bits as_float
#define bits_from_float as_uint
DEVICE float fast_exp2(float x) { return native_exp2(x); }
DEVICE float fast_log2(float x) { return native_log2(x); }
DEVICE float fast_reciprocal(float x) { return native_recip(x); }
DEVICE float widen(u16 bits) { return vload_half(0, (const __private half*)&bits); }
DEVICE u16 narrow(float x) { u16 bits; vstore_half_rte(x, 0, (__private half*)&bits); return bits; }

// The x of thread THREAD ^ mask, for a mask under 32. All threads must call it. OpenCL 1.2 has no sub-groups, so a
// kernel that exchanges declares the room for it first, and hands it to a function as `exchange_room`.
#define EXCHANGE_ROOM(threads) __local float exchange_room[threads]
#define EXCHANGE(x, mask) exchange_through(exchange_room, x, mask)
DEVICE float exchange_through(__local float* room, float x, int mask) {
  SYNC();
  room[THREAD] = x;
  SYNC();
  return room[THREAD ^ mask];
}

#else

typedef unsigned long long u64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define DEVICE __device__ inline __attribute__((always_inline))
#define GLOBAL
#define SHARED __shared__
#define LOCAL
#define THREAD ((int)threadIdx.x)
#define GROUP_X ((int)blockIdx.x)
#define GROUP_Y ((int)blockIdx.y)
#define GROUP_Z ((int)blockIdx.z)
#define GROUPS_X ((int)gridDim.x)
#define GROUPS_Y ((int)gridDim.y)
#define GROUPS_Z ((int)gridDim.z)
#define SYNC() __syncthreads()
#define float_from_bits __uint_as_float
#define bits_from_float __float_as_uint
#define EXCHANGE_ROOM(threads) float* const exchange_room = 0

#ifdef __HIP__
#define RESIDENT_KERNEL(threads, groups) KERNEL(threads)
#if __has_builtin(__builtin_amdgcn_exp2f)
DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
#else  // Before clang 17, as in Debian 12's hipcc.
DEVICE float fast_exp2(float x) { return __builtin_exp2f(x); }
DEVICE float fast_log2(float x) { return __builtin_log2f(x); }
#endif
DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float widen(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
DEVICE u16 narrow(float x) { return __builtin_bit_cast(u16, (_Float16)x); }
#define EXCHANGE(x, mask) __shfl_xor(x, mask)
#else
// With few enough registers that so many work-groups share a compute unit.
#define RESIDENT_KERNEL(threads, groups) extern "C" __global__ void __launch_bounds__(threads, groups)
DEVICE float fast_exp2(float x) { float r; asm("ex2.approx.ftz.f32 %0,%1;" : "=f"(r) : "f"(x)); return r; }
DEVICE float fast_log2(float x) { float r; asm("lg2.approx.ftz.f32 %0,%1;" : "=f"(r) : "f"(x)); return r; }
DEVICE float fast_reciprocal(float x) { float r; asm("rcp.approx.ftz.f32 %0,%1;" : "=f"(r) : "f"(x)); return r; }
DEVICE float widen(u16 bits) { float r; asm("cvt.f32.f16 %0,%1;" : "=f"(r) : "h"(bits)); return r; }
DEVICE u16 narrow(float x) { u16 r; asm("cvt.rn.f16.f32 %0,%1;" : "=h"(r) : "f"(x)); return r; }
#define EXCHANGE(x, mask) __shfl_xor_sync(0xffffffffu, x, mask)
#endif

#endif

// NVIDIA's compute capability times ten, else 0. Defining it lower runs an older card's code on a newer one.
#ifndef SM
#ifdef __CUDA_ARCH__
#define SM (__CUDA_ARCH__ / 10)
#else
#define SM 0
#endif
#endif

// Loads that keep their order. NVIDIA's assembler would move each down to its use, and so wait for them one by one.
#if SM >= 70 && !defined(__OPENCL_VERSION__)
DEVICE uint4 load_words_now(const uint4* at) {
  uint4 x;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3},[%4];" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(at) : "memory");
  return x;
}
DEVICE u32 load_word_now(const void* at) {
  u32 x;
  asm volatile("ld.relaxed.gpu.global.u32 %0,[%1];" : "=r"(x) : "l"(at) : "memory");
  return x;
}
#define WARM_CACHE(at) asm volatile("prefetch.global.L2 [%0];" ::"l"(at))  // harmless at any address
#else
#define WARM_CACHE(at)
#define load_words_now(at) (*(at))
#define load_word_now(at) (*(GLOBAL const u32*)(at))
#endif

// From Hopper on, a kernel that is launched as an overlap starts early and waits for its input inside.
#if SM >= 90 && !defined(__OPENCL_VERSION__)
#define LET_NEXT_KERNEL_START() asm volatile("griddepcontrol.launch_dependents;")
#define AWAIT_PREVIOUS_KERNEL() asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define LET_NEXT_KERNEL_START()
#define AWAIT_PREVIOUS_KERNEL()
#endif
