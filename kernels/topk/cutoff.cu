// One work-group finds where a row's k highest scores end, on any card. A row of one tile stays in registers, and a
// longer one is read again in each pass.

#define TILE (THREADS * EACH)
// Unrolled on a CPU too: PoCL puts a barrier in such a loop, and then takes for ever over one that is under a condition.
#define EACH_STEP _Pragma("unroll") for (int step = 0; step < EACH; step++)

typedef struct {
  u32 values[THREADS / 32 * 33], runs[32], starts[33];  // a run is padded, so that no two start in one bank
} ScanRoom;

// The sum over the threads before this one. All `threads` call it, with a SYNC between two calls.
DEVICE u32 sum_before(LOCAL ScanRoom* room, u32 x, int threads, u32* total) {
#ifdef LANE
  const u32 running = running_sum(x);
  if (LANE == 31) room->runs[OWN_WARP] = running;
  SYNC();
  const u32 run = LANE < threads / 32 ? room->runs[LANE] : 0;
  *total = warp_sum(run);
  return warp_sum(LANE < OWN_WARP ? run : 0) + running - x;
#else
  const int runs = threads / 32, own = THREAD + THREAD / 32;
  room->values[own] = x;
  SYNC();
  if (THREAD < runs) {
    u32 values[32], sum = 0;
    UNROLL for (int i = 0; i < 32; i++) values[i] = room->values[33 * THREAD + i];
    UNROLL for (int i = 0; i < 32; i++) room->values[33 * THREAD + i] = sum, sum += values[i];
    room->runs[THREAD] = sum;
  }
  SYNC();
  if (THREAD <= runs) {
    u32 sum = 0;
    UNROLL for (int i = 0; i < runs; i++) sum += i < THREAD ? room->runs[i] : 0;
    room->starts[THREAD] = sum;
  }
  SYNC();
  *total = room->starts[runs];
  return room->starts[THREAD / 32] + room->values[own];
#endif
}

// The kernel that follows says what a row is, and which thread holds which of a tile's keys. Those past its end are BELOW_ALL.
typedef struct Row Row;
DEVICE void load_keys(u32* keys, Row* row, int start);

DEVICE void reload_keys(u32* keys, Row* row, int length, int start) {
  if (length > TILE) load_keys(keys, row, start);
}

// Keys above `high` are taken, and so are the first `need` of those from `low` to `high`.
typedef struct {
  u32 low, high, need;
} Cutoff;

DEVICE bool is_live(Cutoff cutoff, u32 key) { return key >= cutoff.low && key <= cutoff.high; }
DEVICE u32 counts_of(Cutoff cutoff, u32 key) { return key > cutoff.high ? ONE_TAKEN : is_live(cutoff, key); }
// From an entry's own counts, and the sum of those before it.
DEVICE bool is_chosen(Cutoff cutoff, u32 own, u32 before) { return own > (live_in(before) < cutoff.need ? 0 : 1); }
DEVICE u32 place_after(Cutoff cutoff, u32 before) { return taken_in(before) + min(live_in(before), cutoff.need); }

typedef struct {
  ScanRoom scan;
  u32 histogram[BINS], few[FEW], live, low, high, bin, need;
} CutoffRoom;

DEVICE void clear_tally(LOCAL CutoffRoom* room) {
  if (THREAD == 0) room->live = 0, room->low = ABOVE_ALL, room->high = BELOW_ALL;
}

// From each thread's count and range of live keys.
DEVICE void tally(LOCAL CutoffRoom* room, u32 live, u32 low, u32 high) {
  if (live) atomicAdd(&room->live, live), atomicMin(&room->low, low), atomicMax(&room->high, high);
}

DEVICE void tally_row(LOCAL CutoffRoom* room, u32* keys, Row* row, int length) {
  u32 live = 0, low = ABOVE_ALL - 1, high = BELOW_ALL;
  for (int start = 0; start < length; start += TILE) {
    reload_keys(keys, row, length, start);
    EACH_STEP  // padding wraps round, out of the minimum's way
      live += min(keys[step], 1u), low = min(low, keys[step] - 1), high = max(high, keys[step]);
  }
  tally(room, live, low + 1, high);
}

DEVICE void bins_of(u32* found, Bins bins, const u32* keys) {
  EACH_STEP found[step] = bin_by_key(bins, keys[step]);
  if (bins.scale != 0) EACH_STEP found[step] = min(bin_by_score(bins, score_of(keys[step])), BINS - 1u);
}

// Leaves the bin of the need-th highest key in the room, with how many of that bin's are needed.
DEVICE void find_bin(LOCAL CutoffRoom* room, u32 need) {
  const int first = THREAD * (BINS / THREADS);
  u32 counts[BINS / THREADS], sum = 0, total;
  UNROLL for (int i = 0; i < BINS / THREADS; i++) sum += counts[i] = room->histogram[first + i];
  u32 above = sum_before(&room->scan, sum, THREADS, &total);
  UNROLL for (int i = 0; i < BINS / THREADS; i++) {
    if (above < need && need <= above + counts[i]) room->bin = first + i, room->need = need - above;
    above += counts[i];
  }
  SYNC();
}

// Leaves only the cutoff's bin live: as a list if it is short, else as a tally. Gives the length of the list, or 0.
DEVICE u32 narrow_down(LOCAL CutoffRoom* room, u32* keys, Row* row, int length, Cutoff cutoff, int round) {
  const Bins bins = bins_over(cutoff.low, cutoff.high, round);
  u32 found[EACH];
  for (int bin = THREAD; bin < BINS; bin += THREADS) room->histogram[bin] = 0;
  SYNC();
  clear_tally(room);
  for (int start = 0; start < length; start += TILE) {
    reload_keys(keys, row, length, start), bins_of(found, bins, keys);
    EACH_STEP
      if (is_live(cutoff, keys[step])) atomicAdd(&room->histogram[found[step]], 1u);
  }
  SYNC();
  find_bin(room, cutoff.need);
  const u32 bin = room->bin, count = room->histogram[bin];
  u32 live = 0, low = ABOVE_ALL, high = BELOW_ALL;
  for (int start = 0; start < length; start += TILE) {
    if (length > TILE) load_keys(keys, row, start), bins_of(found, bins, keys);
    EACH_STEP {
      if (found[step] != bin || !is_live(cutoff, keys[step])) continue;
      if (count <= FEW) room->few[atomicAdd(&room->live, 1u)] = keys[step];
      else live++, low = min(low, keys[step]), high = max(high, keys[step]);
    }
  }
  tally(room, live, low, high);
  return count <= FEW ? count : 0;
}

// Narrows the room's range to the need-th highest key of the list.
DEVICE void rank_the_few(LOCAL CutoffRoom* room, int count, u32 need) {
  if (THREAD >= count) return;
  const u32 key = room->few[THREAD];
  u32 above = 0, tied_before = 0;
  for (int i = 0; i < count; i++) above += room->few[i] > key, tied_before += room->few[i] == key && i < THREAD;
  if (above + tied_before == need - 1) room->low = room->high = key, room->need = need - above;
}

// A row of one tile must be in `keys` already.
DEVICE Cutoff find_cutoff(LOCAL CutoffRoom* room, u32* keys, Row* row, int length, int k) {
  clear_tally(room);
  SYNC();
  tally_row(room, keys, row, length);
  Cutoff cutoff;
  for (int round = 0;; round++) {
    SYNC();
    cutoff.low = room->low, cutoff.high = room->high, cutoff.need = round ? room->need : k;
    if (room->live <= cutoff.need || cutoff.low == cutoff.high) break;
    const u32 few = narrow_down(room, keys, row, length, cutoff, round), need = room->need;
    SYNC();
    rank_the_few(room, few, need);
  }
  return cutoff;
}

// Writes the values of a tile's chosen keys, in the order of the threads, after those of the `passed` counts. Gives its own.
DEVICE u32 write_chosen_of_tile(LOCAL ScanRoom* scan, Cutoff cutoff, const u32* keys, const u32* values, u32 passed, GLOBAL u32* to) {
  u32 sum = 0, total;
  EACH_STEP sum += counts_of(cutoff, keys[step]);
  SYNC();
  u32 before = passed + sum_before(scan, sum, THREADS, &total);
  EACH_STEP {
    if (is_chosen(cutoff, counts_of(cutoff, keys[step]), before)) to[place_after(cutoff, before)] = values[step];
    before += counts_of(cutoff, keys[step]);
  }
  return total;
}
