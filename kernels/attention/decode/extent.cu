// How far into each sequence a mask lets any query see, for an engine that pads them all to the longest.
// It runs on a grid of (batch), and on CUDA and HIP only. The mask is as `decode_split` takes it.

KERNEL(THREADS) decode_extent(const uint4* mask, int* lengths, int queries, int mask_stride, int longest) {
  SHARED int furthest;
  if (THREAD == 0) furthest = 0;
  SYNC();
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();
  const u32 hidden = 0xfc00fc00;
  int end = 0;
  for (int query = 0; query < queries; query++) {
    const uint4* row = mask + (u64)(GROUP_X * queries + query) * (mask_stride / 8);
    _Pragma("unroll 8") for (int octet = THREAD; octet < (longest + 7) / 8; octet += THREADS) {
      const uint4 x = row[octet];
      if ((x.x ^ hidden) | (x.y ^ hidden) | (x.z ^ hidden) | (x.w ^ hidden)) end = max(end, 8 * octet + 8);
    }
  }
  atomicMax(&furthest, end);
  SYNC();
  if (THREAD == 0) lengths[GROUP_X] = min(furthest, longest);
}
