// On any card: a work-group for each row. Keys are read with neighbouring threads on neighbouring entries. What became
// of each then passes through shared memory, so that a thread has a run of them and one scan places a whole tile.

KERNEL(THREADS) topk_select(GLOBAL const uint2* pairs, GLOBAL int* out, int width, int k) {
  SHARED CutoffRoom room;
  SHARED u8 fates[TILE];  // 2 for taken, 1 for live
  pairs += (u64)GROUP_X * width, out += (u64)GROUP_X * k;
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();

  const Row row = {(GLOBAL const u32*)pairs, width, 1};
  u32 keys[EACH], passed = 0;
  const Cutoff cutoff = find_cutoff(&room, keys, row, k);
  for (int start = 0; start < width; start += TILE) {
    reload_keys(keys, row, start);
    EACH_STEP
      fates[step * THREADS + THREAD] = keys[step] > cutoff.high ? 2 : is_live(cutoff, keys[step]);
    SYNC();
    u32 counts[EACH], ids[EACH], sum = 0, total;
    UNROLL for (int i = 0; i < EACH; i++) {
      const u32 fate = fates[THREAD * EACH + i];
      sum += counts[i] = fate == 2 ? ONE_TAKEN : fate;
      ids[i] = fate ? pairs[start + THREAD * EACH + i].y : 0;
    }
    u32 before = passed + sum_before(&room.scan, sum, THREADS, &total);
    UNROLL for (int i = 0; i < EACH; i++) {
      if (is_chosen(cutoff, counts[i], before)) out[place_after(cutoff, before)] = ids[i];
      before += counts[i];
    }
    passed += total;
  }
  for (int at = place_after(cutoff, passed) + THREAD; at < k; at += THREADS) out[at] = -1;
}
