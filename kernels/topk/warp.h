// What 32 neighbouring threads do together, in CUDA and HIP. A wave of 64 is two such warps.

#ifndef __OPENCL_VERSION__
#define LANE (threadIdx.x % 32)
#define OWN_WARP (threadIdx.x / 32)

#ifdef __HIP__
DEVICE u32 lanes_where(bool x) { return __ballot(x) >> (__lane_id() & 32); }
DEVICE u32 from_lane_xor(u32 x, int mask) { return __shfl_xor(x, mask, 32); }
DEVICE u32 from_lane_below(u32 x, int apart) { return __shfl_up(x, apart, 32); }
#else
DEVICE u32 lanes_where(bool x) { return __ballot_sync(~0u, x); }
DEVICE u32 from_lane_xor(u32 x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
DEVICE u32 from_lane_below(u32 x, int apart) { return __shfl_up_sync(~0u, x, apart); }
#endif

#if SM >= 80
DEVICE u32 warp_sum(u32 x) { return __reduce_add_sync(~0u, x); }
DEVICE u32 warp_min(u32 x) { return __reduce_min_sync(~0u, x); }
DEVICE u32 warp_max(u32 x) { return __reduce_max_sync(~0u, x); }
#else
template <class Join> DEVICE u32 joined(u32 x, Join join) {
  UNROLL for (int mask = 1; mask < 32; mask *= 2) x = join(x, from_lane_xor(x, mask));
  return x;
}
DEVICE u32 warp_sum(u32 x) { return joined(x, [](u32 a, u32 b) { return a + b; }); }
DEVICE u32 warp_min(u32 x) { return joined(x, [](u32 a, u32 b) { return a < b ? a : b; }); }
DEVICE u32 warp_max(u32 x) { return joined(x, [](u32 a, u32 b) { return a > b ? a : b; }); }
#endif

// The sum over this lane and those before it.
DEVICE u32 running_sum(u32 x) {
  UNROLL for (int apart = 1; apart < 32; apart *= 2) {
    const u32 below = from_lane_below(x, apart);
    if (LANE >= apart) x += below;
  }
  return x;
}

DEVICE u32 among_earlier_lanes(u32 lanes) { return __popc(lanes & ((1u << LANE) - 1)); }

// NVIDIA's compiler would branch round each store, and so work out their addresses one after another.
DEVICE void store_if(bool wanted, int* to, u32 index, int x) {
#if SM
  asm volatile("{.reg .pred p; .reg .u64 at; setp.ne.b32 p,%0,0; mad.wide.u32 at,%2,4,%1; @p st.global.u32 [at],%3;}"
               ::"r"((int)wanted), "l"(__cvta_generic_to_global(to)), "r"(index), "r"(x) : "memory");
#else
  if (wanted) to[index] = x;
#endif
}
#endif
