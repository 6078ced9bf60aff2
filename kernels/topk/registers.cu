// CUDA and HIP: a row is read once, into the registers of PARTS work-groups. Each warp holds a run of it, 32 entries
// a step, so that ballots give an entry's place in the output. Most rows take three exchanges between the parts: their
// tallies, their histograms, and the few entries of the cutoff's bin, which are then ranked against each other.

constexpr u32 WARPS = THREADS / 32, RUN = 32 * EACH;
#define OWN_PART (blockIdx.x % PARTS)
#define OWN_RUN (OWN_PART * WARPS + OWN_WARP)

// No buffer is sent to while it is read: a round's two exchanges alternate, and each waits for every part.
struct Room {
  uint4 warps[WARPS], parts[PARTS];   // tallies
  uint4 histograms[PARTS][BINS / 8];  // of u16
  u32 histogram[BINS + 32];           // then a spare for each lane, for what is not live
  u32 sums[BINS];                     // running, within each 32 bins
  alignas(16) u64 few[FEW];           // a key above the complement of its position, so that the greater wins
  u32 own_few, chosen[PARTS * WARPS], won[THREADS];
  Arrival tallied, binned, listed;
};

struct Entries {
  float scores[EACH];  // NaN unless live, which fminf and fmaxf pass over
  int ids[EACH];
  u32 taken, live;  // a bit for each step
};

DEVICE bool has(u32 bits, int step) { return bits >> step & 1; }
DEVICE u32 key_of(float score) { return key_of_score(bits_from_float(score)); }

struct Tally {
  u32 counts, low, high;  // the least and the greatest live key
  u32 sizes;              // for `typical_size`
  u32 before;             // the counts of the runs before this warp's
};

// Somewhat over the geometric mean of each thread's peak, which a few huge scores hardly move. A word holds a count of
// threads and the sum of their exponents, with room for every other thread. A zero says nothing of the scale.
constexpr u32 ONE_SIZE = 1u << 20;
DEVICE u32 as_sizes(float peak) { return LANE % 2 && peak > 0 ? ONE_SIZE + (bits_from_float(peak) >> 23) : 0; }
DEVICE float typical_size(u32 sizes) { return fast_exp2(sizes % ONE_SIZE * fast_reciprocal(sizes / ONE_SIZE) - 126); }

DEVICE Tally combined(const uint4* tallies, u32 count, u32 own, u32 before) {
  const uint4 one = tallies[LANE % count];
  return {warp_sum(LANE < count ? one.x : 0), warp_min(one.y), warp_max(one.z), warp_sum(LANE < count ? one.w : 0),
          before + warp_sum(LANE < own ? one.x : 0)};
}

DEVICE Tally tally_of(Room& room, const Entries& own, int round) {
  float low = own.scores[0], high = low, peak = 0;
  UNROLL for (int step = 0; step < EACH; step++) {
    low = fminf(low, own.scores[step]), high = fmaxf(high, own.scores[step]);
    if (step < 16) peak = fmaxf(high, -low);  // of more, it would lie too far out in the tail
  }
  const u32 counts = __popc(own.taken) * ONE_TAKEN + __popc(own.live);
  const uint4 warp = {warp_sum(counts), warp_min(own.live ? key_of(low) : ABOVE_ALL), warp_max(key_of(high)), warp_sum(as_sizes(peak))};
  if (LANE == 0) room.warps[OWN_WARP] = warp;
  SYNC();
  const Tally part = combined(room.warps, WARPS, OWN_WARP, 0);
  if (PARTS == 1) return part;
  if (THREAD < PARTS) room.tallied.send(THREAD, &room.parts[OWN_PART], uint4{part.counts, part.low, part.high, part.sizes});
  room.tallied.await(sizeof room.parts, round);
  return combined(room.parts, PARTS, OWN_PART, part.before);
}

DEVICE void clear_histogram(Room& room) {
  UNROLL for (int first = 0; first < BINS; first += THREADS) room.histogram[first + THREAD] = 0;
}

DEVICE u32 count_in(const Room& room, u32 part, u32 bin) { return PARTS > 1 ? ((const u16*)room.histograms[part])[bin] : room.histogram[bin]; }

DEVICE void share_histogram(Room& room, int round) {
  constexpr u32 MESSAGES = BINS / 8;
  const u32 at = threadIdx.x % MESSAGES;
  const uint4 a = ((uint4*)room.histogram)[2 * at], b = ((uint4*)room.histogram)[2 * at + 1];
  const uint4 packed = {a.x + (a.y << 16), a.z + (a.w << 16), b.x + (b.y << 16), b.z + (b.w << 16)};
  UNROLL for (u32 first = 0; first < PARTS; first += THREADS / MESSAGES)
    if (const u32 part = first + threadIdx.x / MESSAGES; part < PARTS) room.binned.send(part, &room.histograms[OWN_PART][at], packed);
  room.binned.await(sizeof room.histograms, round);
}

// The bin of the need-th highest live key.
struct Cutoff {
  u32 bin, count, need;  // of the bin's entries
  u32 before;            // how many of them the earlier parts hold
};

DEVICE Cutoff find_cutoff(Room& room, u32 need) {
  u32 counts[BINS / THREADS] = {};
  UNROLL for (int i = 0; i < BINS / THREADS; i++)
    UNROLL for (int part = 0; part < PARTS; part++) counts[i] += count_in(room, part, i * THREADS + THREAD);
  UNROLL for (u32& count : counts) count = running_sum(count);
  UNROLL for (int i = 0; i < BINS / THREADS; i++) room.sums[i * THREADS + THREAD] = counts[i];
  SYNC();
  const u32 coarse = room.sums[32 * (LANE % (BINS / 32)) + 31];
  const bool above = running_sum(coarse) < need;
  const u32 first = 32 * __popc(lanes_where(above));
  need -= warp_sum(above ? coarse : 0);
  const u32 fine = room.sums[first + LANE], bin = first + __popc(lanes_where(fine < need));
  const u32 count = LANE < PARTS ? count_in(room, LANE, bin) : 0;
  return {bin, warp_sum(count), need - warp_max(fine < need ? fine : 0), warp_sum(LANE < OWN_PART ? count : 0)};
}

// Visits each entry's bin, which is at least BINS unless it is live. Where scores reach far beyond their typical size, most
// would share one bin. The first round then spreads only those within that size, and the end bins get the rest.
template <class Visit> DEVICE void each_bin(const Entries& own, Tally tally, int round, Visit visit) {
  const Bins bins = bins_over(tally.low, tally.high, round);
  const float size = typical_size(tally.sizes), low = score_of(tally.low), bottom = fmaxf(low, -size), top = fminf(bins.top, size);
  if (round == 0 && top - bottom > 1e-30f && 16 * size < bins.top - low) {
    const Bins inner = {0, 0, top, (BINS - 1) * fast_reciprocal(top - bottom)};
    UNROLL for (int step = 0; step < EACH; step++) {
      const float score = own.scores[step];
      visit(step, bin_by_score(inner, score > top ? top : score < bottom ? bottom : score));  // a NaN stays one
    }
  } else if (bins.scale != 0) {
    UNROLL for (int step = 0; step < EACH; step++) visit(step, bin_by_score(bins, own.scores[step]));
  } else {
    UNROLL for (int step = 0; step < EACH; step++) visit(step, bin_by_key(bins, key_of(own.scores[step])) | (has(own.live, step) ? 0 : BINS));
  }
}

// Leaves only the cutoff's bin live.
DEVICE Cutoff narrow_down(Room& room, Entries& own, Tally tally, u32 need, int round) {
  constexpr int PACKED = EACH > 16 ? 2 : 1;  // bins to a register, or the widest would spill
  u32 at[EACH / PACKED] = {};
  each_bin(own, tally, round, [&](int step, u32 bin) {
    bin = min(bin, (u32)(BINS + LANE));
    atomicAdd(&room.histogram[bin], 1u), at[step / PACKED] |= bin << step % PACKED * 16;
  });
  SYNC();
  if (PARTS > 1) share_histogram(room, round);
  const Cutoff cutoff = find_cutoff(room, need);
  own.live = 0;
  UNROLL for (int step = 0; step < EACH; step++) {
    const u32 bin = PACKED > 1 ? at[step / PACKED] >> step % PACKED * 16 & 0xffff : at[step];
    if (bin < cutoff.bin) own.taken |= 1u << step;
    if (bin == cutoff.bin) own.live |= 1u << step;
  }
  return cutoff;
}

// Every part gets every live entry, in any order, and the count of what each run has taken.
DEVICE void share_the_few(Room& room, const Entries& own, Cutoff cutoff) {
  const u32 taken = warp_sum(__popc(own.taken));
  if (LANE < PARTS) room.listed.send(LANE, &room.chosen[OWN_RUN], taken);
  for (u32 rest = own.live; rest; rest &= rest - 1) {
    const u32 step = __ffs((int)rest) - 1, slot = cutoff.before + atomicAdd(&room.own_few, 1u);
    float score = own.scores[0];
    UNROLL for (int i = 1; i < EACH; i++) score = i == step ? own.scores[i] : score;
    const u64 entry = (u64)key_of(score) << 32 | ~(OWN_RUN * RUN + step * 32 + LANE);
    UNROLL for (int part = 0; part < PARTS; part++) room.listed.send(part, &room.few[slot], entry);
  }
  room.listed.await(sizeof room.chosen + 8 * cutoff.count, 0);
}

// Takes the best of the live entries, and gives the place of this warp's first id.
DEVICE u32 take_the_best(Room& room, Entries& own, Cutoff cutoff) {
  constexpr u32 SHARERS = THREADS / FEW;
  const u32 slot = threadIdx.x / SHARERS;
  if (OWN_WARP * 32 / SHARERS < cutoff.count) {
    const u64 entry = room.few[slot];
    u32 ahead = 0;
    _Pragma("unroll 1") for (u32 first = 0; first < cutoff.count; first += 32)
      UNROLL for (u32 at = 0; at < 32; at += SHARERS * 2) {
        const ulonglong2 others = *(ulonglong2*)&room.few[first + at + threadIdx.x % SHARERS * 2];
        ahead += (others.x > entry) + (others.y > entry);
      }
    UNROLL for (int apart = 1; apart < SHARERS; apart *= 2) ahead += from_lane_xor(ahead, apart);
    if (threadIdx.x % SHARERS == 0 && slot < cutoff.count && ahead < cutoff.need) {
      const u32 position = ~(u32)entry, run = position / RUN;
      atomicAdd(&room.chosen[run], 1u);
      if (run / WARPS == OWN_PART) atomicOr(&room.won[run % WARPS * 32 + position % 32], 1u << (position % RUN / 32));
    }
  }
  SYNC();
  own.taken |= room.won[THREAD];
  u32 before = 0;
  UNROLL for (u32 first = 0; first < PARTS * WARPS; first += 32) before += first + LANE < OWN_RUN ? room.chosen[first + LANE] : 0;
  return warp_sum(before);
}

// Takes the first `need` live entries of the row, of which so many are before this warp's.
DEVICE void take_the_first(Entries& own, u32 before, u32 need) {
  UNROLL for (int step = 0; step < EACH; step++) {
    const u32 live = lanes_where(has(own.live, step));
    if (before + among_earlier_lanes(live) < need) own.taken |= own.live & 1u << step;
    before += __popc(live);
  }
}

KERNEL(THREADS) IN_PARTS topk_select(const uint2* pairs, int* out, int width, int k) {
  SHARED Room room;
  const int first = OWN_RUN * RUN + LANE;
  pairs += (u64)(blockIdx.x / PARTS) * (u32)width + first, out += (u64)(blockIdx.x / PARTS) * (u32)k;
  if (THREAD == 0) room.tallied.open(), room.binned.open(), room.listed.open();
  announce_part();
  AWAIT_PREVIOUS_KERNEL();

  uint2 given[EACH];
  UNROLL for (int step = 0; step < EACH; step++) given[step] = 32 * step < width - first ? pairs[32 * step] : uint2{0, SIGN};
  LET_NEXT_KERNEL_START();
  room.won[THREAD] = 0;
  if (THREAD < FEW) room.few[THREAD] = 0;
  if (THREAD == 0) room.own_few = 0;
  clear_histogram(room);
  await_parts();
  const float not_live = float_from_bits(~SIGN), lowest = float_from_bits(SIGN | INFINITE);
  Entries own = {};
  UNROLL for (int step = 0; step < EACH; step++) {
    own.ids[step] = given[step].y, own.scores[step] = not_live;
    const float score = float_from_bits(given[step].x);
    if (own.ids[step] >= 0) own.scores[step] = score > lowest ? score : lowest, own.live |= 1u << step;
  }

  u32 place;
  for (int round = 0;; round++) {
    const Tally tally = tally_of(room, own, round);
    const u32 need = k - taken_in(tally.counts), live = live_in(tally.counts);
    if (live <= need) {  // as in a short row
      own.taken |= own.live, place = taken_in(tally.before) + live_in(tally.before);
      _Pragma("unroll 1") for (u32 at = taken_in(tally.counts) + live + OWN_RUN * 32 + LANE; at < k; at += PARTS * THREADS) out[at] = -1;
      break;
    }
    if (tally.low == tally.high) {
      take_the_first(own, live_in(tally.before), need);
      place = taken_in(tally.before) + min(live_in(tally.before), need);
      break;
    }
    const Cutoff cutoff = narrow_down(room, own, tally, need, round);
    if (cutoff.count <= FEW) {
      share_the_few(room, own, cutoff);
      place = take_the_best(room, own, cutoff);
      break;
    }
    UNROLL for (int step = 0; step < EACH; step++) own.scores[step] = has(own.live, step) ? own.scores[step] : not_live;
    if (PARTS == 1) SYNC();  // the histogram is still being read
    clear_histogram(room);
  }

  UNROLL for (int step = 0; step < EACH; step++) {
    const u32 taken = lanes_where(has(own.taken, step));
    store_if(has(own.taken, step), out, place + among_earlier_lanes(taken), own.ids[step]);
    place += __popc(taken);
  }
}
