// On any card: a work-group for each row. A long row is SIFTED first. A sample gives a pivot that a little
// over k entries should reach, one pass marks those that do, and the search reads only them. If they prove too few or
// too many it reads the whole row, so a bad sample costs only time.

#define MARK_WORDS (MOST_WIDTH / 32)
#define MOST_LISTED 12800  // enough for the greatest k, within the 32 KiB that any OpenCL card has
#define SIFT_STEPS (THREADS < 1024 ? 16 : 8)  // loads that a thread has in flight

typedef union {
  u32 marks[MARK_WORDS];  // a bit for each entry
  u16 list[MOST_LISTED];  // then the positions of those marked, less their 17th bit
} Shortlist;

// A thread holds neighbouring entries, so that one scan places a whole tile.
struct Row {
  GLOBAL const uint2* pairs;
  LOCAL const u16* list;
  bool is_listed;
  int count, first_far;  // the first of the list whose position has a 17th bit
  u32 ids[EACH];         // of the tile that was loaded last
};

DEVICE u32 key_of(uint2 pair) { return key_of_score(pair.x) & ~((int)pair.y >> 31); }  // no branch parts the loads

DEVICE uint2 pair_if(bool exists, GLOBAL const uint2* pairs, int at) {
  uint2 pair;
  pair.x = 0, pair.y = SIGN;
  if (exists) pair = pairs[at];
  return pair;
}

DEVICE void load_keys(u32* keys, Row* row, int start) {
  uint2 given[EACH];
  EACH_STEP {
    const int at = start + THREAD * EACH + step, listed = row->list[min(at, MOST_LISTED - 1)] + (at < row->first_far ? 0 : 65536);
    given[step] = pair_if(at < row->count, row->pairs, row->is_listed ? listed : at);
  }
  EACH_STEP keys[step] = key_of(given[step]), row->ids[step] = given[step].y;
}

// With its position, so that it parts equal scores as well as any others.
typedef struct {
  u32 key;
  int position;
} Pivot;

// One entry of each stride, and not the same one, since scores may have a period.
DEVICE int sampled(int index, int stride) { return index * stride + (int)((index * 0x9e3779b9u >> 16) * stride >> 16); }

// The sample's entry that is four standard deviations past its share of the k best. BELOW_ALL if it has too few.
DEVICE Pivot find_pivot(LOCAL CutoffRoom* room, LOCAL int* position, GLOBAL const uint2* pairs, int width, int k) {
  const int stride = max(32, (width + TILE - 1) / TILE);
  const float share = k * fast_reciprocal(stride);
  const u32 rank = share + 4 * sqrtf(share) + 6;
  uint2 given[EACH];
  u32 keys[EACH], sum = 0, total;
  EACH_STEP {
    const int at = sampled(THREAD * EACH + step, stride);
    given[step] = pair_if(at < width, pairs, at);
  }
  EACH_STEP keys[step] = key_of(given[step]);
  if (THREAD == 0) *position = width;
  const Cutoff cutoff = find_cutoff(room, keys, 0, TILE, rank);
  EACH_STEP sum += keys[step] > cutoff.low ? ONE_TAKEN : keys[step] == cutoff.low;
  u32 tied = live_in(sum_before(&room->scan, sum, THREADS, &total));
  EACH_STEP
    if (keys[step] == cutoff.low && ++tied == cutoff.need) *position = sampled(THREAD * EACH + step, stride);
  SYNC();
  const bool exists = taken_in(total) + live_in(total) >= rank;
  const Pivot pivot = {exists ? cutoff.low : BELOW_ALL, exists ? *position : -1};
  return pivot;
}

// Without warps, the marks must have been cleared.
DEVICE void mark_if(bool wanted, LOCAL u32* word) {
#ifdef LANE
  const u32 lanes = lanes_where(wanted);
  if (LANE == 0) *word = lanes;
#else
  if (wanted) atomic_or(word, 1u << THREAD % 32);
#endif
}

// Marks the pivot and all that beat it.
DEVICE void sift(LOCAL u32* marks, GLOBAL const uint2* pairs, int width, Pivot pivot) {
  for (int start = 0; start < width; start += SIFT_STEPS * THREADS) {
    const int first = start + THREAD;
    uint2 given[SIFT_STEPS];
    _Pragma("unroll") for (int step = 0; step < SIFT_STEPS; step++)
      given[step] = pair_if(step * THREADS < width - first, pairs + first, step * THREADS);
    _Pragma("unroll") for (int step = 0; step < SIFT_STEPS; step++)
      mark_if(key_of(given[step]) + (step * THREADS <= pivot.position - first) > pivot.key, marks + (u32)first / 32 + step * (THREADS / 32));
  }
}

// Turns the marks into the list, as far as it has room, and gives their count.
DEVICE int list_the_marked(LOCAL ScanRoom* scan, LOCAL Shortlist* shortlist, LOCAL int* first_far, int width) {
  const int words = (width + 31) / 32, run = (words + THREADS - 1) / THREADS, first = THREAD * run;
  u32 marks[MARK_WORDS / THREADS], sum = 0, total;
  UNROLL for (int i = 0; i < MARK_WORDS / THREADS; i++) {
    marks[i] = i < run && first + i < words ? shortlist->marks[first + i] : 0;
    sum += __popc(marks[i]);
  }
  u32 at = sum_before(scan, sum, THREADS, &total);
  UNROLL for (int i = 0; i < MARK_WORDS / THREADS; i++) {
    if (i < run && first + i == 65536 / 32) *first_far = at;
    for (u32 rest = total <= MOST_LISTED ? marks[i] : 0; rest; rest &= rest - 1)
      shortlist->list[at++] = 32 * (first + i) + __popc(~rest & (rest - 1));
  }
  SYNC();
  return total;
}

KERNEL(THREADS) topk_select(GLOBAL const uint2* pairs, GLOBAL int* out, int width, int k) {
  SHARED CutoffRoom room;
  SHARED Shortlist shortlist;
  SHARED int pivot_position, first_far;
  pairs += (u64)GROUP_X * width, out += (u64)GROUP_X * k;
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();

  Row row = {pairs, shortlist.list, false, width};
  if (SIFTED) {
#ifndef LANE
    for (int word = THREAD; 32 * word < width; word += THREADS) shortlist.marks[word] = 0;
#endif
    if (THREAD == 0) first_far = width;
    const Pivot pivot = find_pivot(&room, &pivot_position, pairs, width, k);
    sift(shortlist.marks, pairs, width, pivot);
    SYNC();
    const int count = list_the_marked(&room.scan, &shortlist, &first_far, width);
    row.is_listed = count <= MOST_LISTED && (count >= k || pivot.key == BELOW_ALL);
    row.count = row.is_listed ? count : width, row.first_far = first_far;
  }

  u32 keys[EACH], passed = 0;
  if (row.count <= TILE) load_keys(keys, &row, 0);
  const Cutoff cutoff = find_cutoff(&room, keys, &row, row.count, k);
  for (int start = 0; start < row.count; start += TILE) {
    reload_keys(keys, &row, row.count, start);
    passed += write_chosen_of_tile(&room.scan, cutoff, keys, row.ids, passed, (GLOBAL u32*)out);
  }
  for (int at = place_after(cutoff, passed) + THREAD; at < k; at += THREADS) out[at] = -1;
}
