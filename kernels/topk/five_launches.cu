// The benchmark's baseline: the same merge in the five launches that FLARE gives it. All but the third have a work-group
// for each tile of a row. The third has one for each row, and searches all of its valid scores.

#define TILE_ENTRIES 512
#define TILE_THREADS 128
#define RUN (TILE_ENTRIES / TILE_THREADS)
#define FIRST (GROUP_Y * TILE_ENTRIES + THREAD * RUN)

// Each is [row][...], and holds anything at first.
#define BUFFERS                                                                                                     \
  GLOBAL const uint2 *pairs, GLOBAL int *out, GLOBAL u32 *scores, GLOBAL int *ids, GLOBAL int *lengths, GLOBAL u32 *tiles, \
      GLOBAL u32 *best, GLOBAL u32 *cutoffs, int width, int k
#define ENTER_ROW()                                                                                   \
  pairs += (u64)GROUP_X * width, scores += (u64)GROUP_X * width, ids += (u64)GROUP_X * width;         \
  out += (u64)GROUP_X * k, best += (u64)GROUP_X * k, tiles += (u64)GROUP_X * GROUPS_Y;                \
  AWAIT_PREVIOUS_KERNEL();                                                                            \
  LET_NEXT_KERNEL_START()

DEVICE u32 tile_sum(LOCAL ScanRoom* room, u32 x) {
  u32 total;
  sum_before(room, x, TILE_THREADS, &total);
  return total;
}

// This thread's share of the counts of the first so many tiles.
DEVICE u32 share_of(GLOBAL const u32* tiles, int count) {
  u32 sum = 0;
  for (int tile = THREAD; tile < count; tile += TILE_THREADS) sum += tiles[tile];
  return sum;
}

DEVICE u32 load_run(uint2* run, GLOBAL const uint2* pairs, int width) {
  u32 valid = 0;
  UNROLL for (int i = 0; i < RUN; i++) {
    run[i] = pairs[min(FIRST + i, width - 1)];
    if (FIRST + i >= width) run[i].y = SIGN;
    valid += (int)run[i].y >= 0;
  }
  return valid;
}

DEVICE void load_run_keys(u32* keys, GLOBAL const u32* scores, int length) {
  UNROLL for (int i = 0; i < RUN; i++) keys[i] = scores[min(FIRST + i, length - 1)];
  UNROLL for (int i = 0; i < RUN; i++) keys[i] = FIRST + i < length ? key_of_score(keys[i]) : BELOW_ALL;
}

KERNEL(TILE_THREADS) count_valid(BUFFERS) {
  SHARED ScanRoom room;
  ENTER_ROW();
  uint2 run[RUN];
  const u32 valid = tile_sum(&room, load_run(run, pairs, width));
  if (THREAD == 0) tiles[GROUP_Y] = valid;
}

KERNEL(TILE_THREADS) compact_valid(BUFFERS) {
  SHARED ScanRoom rooms[2];
  ENTER_ROW();
  uint2 run[RUN];
  const u32 own = load_run(run, pairs, width), start = tile_sum(rooms, share_of(tiles, GROUP_Y));
  u32 valid, at = start + sum_before(rooms + 1, own, TILE_THREADS, &valid);
  UNROLL for (int i = 0; i < RUN; i++)
    if ((int)run[i].y >= 0) scores[at] = run[i].x, ids[at++] = run[i].y;
  if (THREAD == 0 && GROUP_Y == GROUPS_Y - 1) lengths[GROUP_X] = start + valid;
}

struct Row {
  GLOBAL const u32* scores;
  int count;
};

DEVICE void load_keys(u32* keys, Row* row, int start) {
  EACH_STEP {
    const int at = start + step * THREADS + THREAD;
    const u32 key = key_of_score(row->scores[min(at, row->count - 1)]);  // no branch parts the loads
    keys[step] = at < row->count ? key : BELOW_ALL;
  }
}

// Leaves the k highest keys in any order, or finishes a row that has no more.
KERNEL(THREADS) find_best(BUFFERS) {
  SHARED CutoffRoom room;
  ENTER_ROW();
  Row row = {scores, lengths[GROUP_X]};
  if (row.count <= k) {
    for (int at = THREAD; at < k; at += THREADS) out[at] = at < row.count ? ids[at] : -1;
    return;
  }
  u32 keys[EACH], passed = 0;
  if (row.count <= TILE) load_keys(keys, &row, 0);
  const Cutoff cutoff = find_cutoff(&room, keys, &row, row.count, k);
  for (int start = 0; start < row.count; start += TILE) {
    reload_keys(keys, &row, row.count, start);
    passed += write_chosen_of_tile(&room.scan, cutoff, keys, keys, passed, best);
  }
}

// Every tile finds the least of the best for itself.
KERNEL(TILE_THREADS) count_against_cutoff(BUFFERS) {
  SHARED ScanRoom room;
  SHARED u32 least;
  ENTER_ROW();
  const int length = lengths[GROUP_X];
  if (length <= k) return;
  if (THREAD == 0) least = ABOVE_ALL;
  u32 keys[RUN], low = ABOVE_ALL, sum = 0;
  load_run_keys(keys, scores, length);
  for (int start = THREAD; start < k; start += 16 * TILE_THREADS)
    UNROLL for (int i = 0; i < 16; i++) low = min(low, best[min(start + i * TILE_THREADS, k - 1)]);
  SYNC();
  atomicMin(&least, low);
  SYNC();
  const Cutoff cutoff = {least, least, 0};
  UNROLL for (int i = 0; i < RUN; i++) sum += counts_of(cutoff, keys[i]);
  sum = tile_sum(&room, sum);
  if (THREAD == 0) tiles[GROUP_Y] = sum;
  if (THREAD == 0 && GROUP_Y == 0) cutoffs[GROUP_X] = cutoff.low;
}

KERNEL(TILE_THREADS) write_chosen(BUFFERS) {
  SHARED ScanRoom rooms[3];
  ENTER_ROW();
  const int length = lengths[GROUP_X];
  if (length <= k) return;
  u32 keys[RUN], run[RUN], sum = 0, total;
  load_run_keys(keys, scores, length);
  UNROLL for (int i = 0; i < RUN; i++) run[i] = ids[min(FIRST + i, length - 1)];
  const u32 least = cutoffs[GROUP_X], all = share_of(tiles, GROUPS_Y), earlier = share_of(tiles, GROUP_Y);
  const Cutoff cutoff = {least, least, k - taken_in(tile_sum(rooms, all))};
  UNROLL for (int i = 0; i < RUN; i++) sum += counts_of(cutoff, keys[i]);
  u32 before = tile_sum(rooms + 1, earlier);
  before += sum_before(rooms + 2, sum, TILE_THREADS, &total);
  UNROLL for (int i = 0; i < RUN; i++) {
    if (is_chosen(cutoff, counts_of(cutoff, keys[i]), before)) out[place_after(cutoff, before)] = run[i];
    before += counts_of(cutoff, keys[i]);
  }
}
