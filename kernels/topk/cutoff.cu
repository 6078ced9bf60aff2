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

typedef struct {
  GLOBAL const u32* words;
  int count;
  int paired;  // with ids; else scores alone
} Row;

DEVICE u32 key_of(uint2 pair) { return (int)pair.y < 0 ? BELOW_ALL : key_of_score(pair.x); }

DEVICE void load_keys(u32* keys, Row row, int start) {
  EACH_STEP {
    const int at = start + step * THREADS + THREAD, within = min(at, row.count - 1);  // no branch parts the loads
    const u32 key = row.paired ? key_of(((GLOBAL const uint2*)row.words)[within]) : key_of_score(row.words[within]);
    keys[step] = at < row.count ? key : BELOW_ALL;
  }
}
DEVICE void reload_keys(u32* keys, Row row, int start) {
  if (row.count > TILE) load_keys(keys, row, start);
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

DEVICE void tally_row(LOCAL CutoffRoom* room, u32* keys, Row row) {
  u32 live = 0, low = ABOVE_ALL - 1, high = BELOW_ALL;
  for (int start = 0; start < row.count; start += TILE) {
    reload_keys(keys, row, start);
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
DEVICE u32 narrow_down(LOCAL CutoffRoom* room, u32* keys, Row row, Cutoff cutoff, int round) {
  const Bins bins = bins_over(cutoff.low, cutoff.high, round);
  u32 found[EACH];
  for (int bin = THREAD; bin < BINS; bin += THREADS) room->histogram[bin] = 0;
  SYNC();
  clear_tally(room);
  for (int start = 0; start < row.count; start += TILE) {
    reload_keys(keys, row, start), bins_of(found, bins, keys);
    EACH_STEP
      if (is_live(cutoff, keys[step])) atomicAdd(&room->histogram[found[step]], 1u);
  }
  SYNC();
  find_bin(room, cutoff.need);
  const u32 bin = room->bin, count = room->histogram[bin];
  u32 live = 0, low = ABOVE_ALL, high = BELOW_ALL;
  for (int start = 0; start < row.count; start += TILE) {
    if (row.count > TILE) load_keys(keys, row, start), bins_of(found, bins, keys);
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

// It leaves `keys` ready for `reload_keys`.
DEVICE Cutoff find_cutoff(LOCAL CutoffRoom* room, u32* keys, Row row, int k) {
  if (row.count <= TILE) load_keys(keys, row, 0);
  clear_tally(room);
  SYNC();
  tally_row(room, keys, row);
  Cutoff cutoff;
  for (int round = 0;; round++) {
    SYNC();
    cutoff.low = room->low, cutoff.high = room->high, cutoff.need = round ? room->need : k;
    if (room->live <= cutoff.need || cutoff.low == cutoff.high) break;
    const u32 few = narrow_down(room, keys, row, cutoff, round), need = room->need;
    SYNC();
    rank_the_few(room, few, need);
  }
  return cutoff;
}
