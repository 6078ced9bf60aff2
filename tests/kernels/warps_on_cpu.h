// Stands in for dialect.h and cluster.h, so that topk/registers.cu runs on a CPU. Each thread of a row is a coroutine,
// which runs until it must wait. Shared memory starts as rubbish.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

using std::max, std::min;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
struct uint2 { u32 x, y; };
struct alignas(16) uint4 { u32 x, y, z, w; };
struct ulonglong2 { u64 x, y; };

constexpr int ALL = PARTS * THREADS, STACK_BYTES = 16384, MOST_TURNS = 5000;
static struct { u32 x; } threadIdx, blockIdx;
static int current, running;
static ucontext_t scheduler, contexts[ALL];
alignas(16) static char memories[PARTS][32768];

static void yield() { swapcontext(&contexts[current], &scheduler); }

static struct Barrier {
  int arrived, turn;
  void wait(int count) {
    const int own = turn;
    if (++arrived == count) arrived = 0, turn++;
    while (turn == own) yield();
  }
} warps[ALL / 32], groups[PARTS], cluster;

static const u32* lanes_of(u32 x) {
  static u32 values[2][ALL];
  u32* const all = values[warps[current / 32].turn % 2];
  all[current] = x;
  warps[current / 32].wait(32);
  return all + current / 32 * 32;
}
static u32 __shfl_xor_sync(u32, u32 x, int mask) { return lanes_of(x)[current % 32 ^ mask]; }
static u32 __shfl_up_sync(u32, u32 x, int apart) { return lanes_of(x)[max(0, current % 32 - apart)]; }
static u32 __ballot_sync(u32, bool x) {
  const u32* const lanes = lanes_of(x);
  u32 bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= lanes[lane] << lane;
  return bits;
}

#define DEVICE inline
#define UNROLL
#define KERNEL(threads) void
#define IN_PARTS
#define THREAD ((int)threadIdx.x)
#define SYNC() groups[current / THREADS].wait(THREADS)
#define AWAIT_PREVIOUS_KERNEL()
#define LET_NEXT_KERNEL_START()
#define __popc __builtin_popcount
#define __clz __builtin_clz
#define __ffs __builtin_ffs
#define float_from_bits(x) __builtin_bit_cast(float, (u32)(x))
#define bits_from_float(x) __builtin_bit_cast(u32, x)
static float fast_reciprocal(float x) { return 1 / x; }
static float fast_exp2(float x) { return std::exp2(x); }
static u32 atomicAdd(u32* to, u32 x) { return (*to += x) - x; }
static void atomicOr(u32* to, u32 x) { *to |= x; }

struct Arrival {
  int bytes_due;
  bool expecting, parity;

  void open() { *this = {}; }
  void count(int bytes) {
    if (!(bytes_due += bytes) && expecting) expecting = false, parity = !parity;
  }
  template <class T> static T* in(int part, T* at) { return (T*)(memories[part] + ((char*)at - memories[current / THREADS])); }
  template <class T> void send(int part, T* to, T x) { *in(part, to) = x, in(part, this)->count(-(int)sizeof x); }
  void await(u32 bytes, int turn) {
    if (PARTS == 1) return SYNC();
    if (THREAD == 0) expecting = true, count(bytes);
    while (parity == turn % 2) yield();
  }
};
static void announce_part() {}
static void await_parts() { cluster.wait(ALL); }

void topk_select(const uint2* pairs, int* out, int width, int k);

// False if the threads wait for ever.
extern "C" bool launch(const uint2* pairs, int* out, int rows, int width, int k) {
  static struct { const uint2* pairs; int* out; int width, k; } given;
  static std::vector<char> stacks(ALL * STACK_BYTES);
  given = {pairs, out, width, k};
  for (int row = 0; row < rows; row++) {
    std::memset(memories, 0xa7, sizeof memories);
    for (int i = 0; i < ALL; i++) {
      getcontext(&contexts[i]);
      contexts[i].uc_stack.ss_sp = &stacks[i * STACK_BYTES], contexts[i].uc_stack.ss_size = STACK_BYTES;
      makecontext(&contexts[i], [] {
        topk_select(given.pairs, given.out, given.width, given.k);
        for (running--;;) yield();
      }, 0);
    }
    running = ALL;
    for (int turn = 0; running && turn < MOST_TURNS; turn++)
      for (current = 0; current < ALL; current++) {
        threadIdx.x = current % THREADS, blockIdx.x = row * PARTS + current / THREADS;
        swapcontext(&scheduler, &contexts[current]);
      }
    if (running) return false;
  }
  return true;
}
