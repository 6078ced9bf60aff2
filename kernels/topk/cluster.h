// How the PARTS work-groups of a row tell each other things. From Hopper on they are a cluster, and store into each
// other's shared memory. An arrival counts the bytes that come in, which takes less time than a barrier over the cluster.

#if PARTS > 1
#define IN_PARTS __cluster_dims__(PARTS, 1, 1)

DEVICE u32 shared_address(const void* at) { return __cvta_generic_to_shared(at); }
DEVICE u32 address_in(int part, const void* at) {
  u32 r;
  asm("mapa.shared::cluster.u32 %0,%1,%2;" : "=r"(r) : "r"(shared_address(at)), "r"(part));
  return r;
}

struct Arrival {
  u64 barrier;

  DEVICE void open() {
    make_barrier(shared_address(this), 1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  DEVICE void send(int part, u32* to, u32 x) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0],%1,[%2];"
                 ::"r"(address_in(part, to)), "r"(x), "r"(address_in(part, this)) : "memory");
  }
  DEVICE void send(int part, u64* to, u64 x) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u64 [%0],%1,[%2];"
                 ::"r"(address_in(part, to)), "l"(x), "r"(address_in(part, this)) : "memory");
  }
  DEVICE void send(int part, uint4* to, uint4 x) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.u32 [%0],{%1,%2,%3,%4},[%5];"
                 ::"r"(address_in(part, to)), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(address_in(part, this)) : "memory");
  }
  // All threads call it. `turn` counts its earlier uses.
  DEVICE void await(u32 bytes, int turn) {
    if (THREAD == 0) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _,[%0],%1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
    await_phase(shared_address(this), turn & 1);
  }
};

// Nothing may be sent to a part before it has opened its arrivals.
DEVICE void announce_part() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
DEVICE void await_parts() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

#else
#define IN_PARTS

struct Arrival {
  DEVICE void open() {}
  template <class T> DEVICE void send(int, T* to, T x) { *to = x; }
  DEVICE void await(u32, int) { SYNC(); }
};

DEVICE void announce_part() {}
DEVICE void await_parts() {}
#endif
