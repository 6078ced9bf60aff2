// Hopper's own instructions: barriers in shared memory, and what goes with a warpgroup's matrix products.

DEVICE void make_barrier(u32 at, int arrivals) { asm volatile("mbarrier.init.shared.b64 [%0],%1;" ::"r"(at), "r"(arrivals) : "memory"); }
DEVICE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared.b64 _,[%0];" ::"r"(barrier) : "memory"); }
DEVICE void arrive_after_copies(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory"); }

// Until the latest phase of that parity is complete. On a new barrier, an odd one is.
DEVICE void await_phase(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p,[%0],%1; @!p bra again;}" ::"r"(barrier), "r"(parity) : "memory");
}

template <int THREADS_IN_ALL> DEVICE void join_named(int name) { asm volatile("bar.sync %0,%1;" ::"r"(name), "n"(THREADS_IN_ALL) : "memory"); }
template <int THREADS_IN_ALL> DEVICE void pass_named(int name) { asm volatile("bar.arrive %0,%1;" ::"r"(name), "n"(THREADS_IN_ALL) : "memory"); }

template <int COUNT> DEVICE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// Lets products read what ordinary stores and copies have put in shared memory.
DEVICE void show_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int STILL_PENDING> DEVICE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_PENDING) : "memory"); }

// wgmma.py puts the products here.

// A product writes its registers long after it starts, which the compiler does not know. Nothing moves across this.
template <int N> DEVICE void settle(float (&x)[N][4]) {
  UNROLL for (int i = 0; i < 4 * N; i++) asm volatile("" : "+f"(x[i / 4][i % 4])::"memory");
}

// Of a matrix in rows of 128 bytes, swizzled, whose panels lie that far apart. Adding n moves it on by 16 n bytes.
DEVICE u64 descriptor_of(u32 at, u32 panel_bytes) { return (u64)(1 << 30 | 1024 / 16) << 32 | (panel_bytes / 16 << 16 | at / 16); }
