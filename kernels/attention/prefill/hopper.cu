// The variant for Hopper. A work-group stays on its compute unit, and takes item after item.
//
// Its first warpgroup or two only load, into a ring of STAGES tiles of K and another of V, and run ahead into the next item.
// Each other one is a crew that owns 64 rows. A crew starts one tile's Q K and the last one's P V together, and works
// out the softmax while they run; and the crews take turns to start, so that one's softmax hides under the other's products.

constexpr int CREWS = ROWS / 64, LOADERS = THREADS / 128 - CREWS, LOADING_WARPS = 4 * LOADERS;
using Keys = Loader<K_TYPE, LOADING_WARPS>;
using Values = Loader<V_TYPE, LOADING_WARPS>;
constexpr int LOADER_REGISTERS = CREWS > 2 ? 32 : LOADERS == 1 && (Keys::STAGED || Values::STAGED) ? 56 : 40;
constexpr int CREW_REGISTERS = (512 - LOADERS * LOADER_REGISTERS) / CREWS / 8 * 8;
// Q stays in registers where they have room, which spares shared memory a fifth of its traffic.
constexpr bool Q_IS_HELD = 32 * PANELS + (3 + MASK) * KEYS / 4 + HEAD_SIZE / 4 + 40 <= CREW_REGISTERS;

constexpr int K_AT = Q_BYTES, V_AT = K_AT + STAGES * TILE_BYTES, K_STAGING_AT = V_AT + STAGES * TILE_BYTES;
constexpr int V_STAGING_AT = K_STAGING_AT + Keys::STAGING_BYTES, SIGNALS_AT = V_STAGING_AT + Values::STAGING_BYTES;
static_assert(SHARED_BYTES == SIGNALS_AT + 2 * STAGES * 32, "the launcher's layout differs");

// A place in a ring. Each has two barriers, and a note from the loaders of which step it holds.
template <int TILES_AT> struct Slot {
  u32 base, stage = 0, parity = 0;
  DEVICE u32 tile() const { return base + TILES_AT + stage * TILE_BYTES; }
  DEVICE u32 filled() const { return base + SIGNALS_AT + (TILES_AT == V_AT ? STAGES * 32 : 0) + stage * 32; }
  DEVICE u32 emptied() const { return filled() + 8; }
  DEVICE u32 note() const { return filled() + 16; }
  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  DEVICE void await_tile() const { await_phase(filled(), parity); }
  DEVICE void release(u32 lane) {
    if (lane == 0) arrive(emptied());
    advance();
  }
};
constexpr u32 IS_EDGE = 1, IS_LAST = 2;  // in a note, beside the step's start

// Rounds go forth and back over the work-groups, which evens out items that grow or shrink.
DEVICE int index_in(int round) { return round * GROUPS_X + (round % 2 ? GROUPS_X - 1 - GROUP_X : GROUP_X); }

// Fills one ring. A staged tile is widened just before the next is asked for, so its copy has had a step's time.
template <class Kind, int TILES_AT, int STAGING_AT> struct Feed {
  Slot<TILES_AT> slot;
  u32 pending = ~0u, skew;  // of the tile in the staging area

  DEVICE void claim(u32 note) {
    await_phase(slot.emptied(), slot.parity ^ 1);
    if (THREAD == 0) store_shared32(slot.note(), note), arrive(slot.filled());
  }

  DEVICE void flush(u32 warp, u32 lane) {
    if constexpr (Kind::STAGED) {
      if (pending == ~0u) return;
      await_copies<1>();
      claim(pending);
      Kind::widen(slot.base + STAGING_AT + skew, slot.tile(), warp, lane);
      arrive(slot.filled());
      slot.advance();
    }
  }

  DEVICE void push(const Item& item, Cache cache, Step step, Share share, u32 note, u32 warp, u32 lane) {
    if constexpr (Kind::STAGED) flush(warp, lane), pending = note, skew = Kind::skew_of(item);
    else claim(note);
    Kind::start(item, cache, step, share, Kind::STAGED ? slot.base + STAGING_AT : slot.tile(), warp, lane);
    if constexpr (!Kind::STAGED) arrive_after_copies(slot.filled()), slot.advance();
    if constexpr (Keys::STAGED || Values::STAGED) commit_copies();
  }
};

// Every item has a step, if only one that sees nothing.
DEVICE void load_items(const Call& call, u32 base, u32 warp, u32 lane) {
  Feed<Keys, K_AT, K_STAGING_AT> keys = {{base}};
  Feed<Values, V_AT, V_STAGING_AT> values = {{base}};
  for (int round = 0; index_in(round) < items_of(call); round++) {
    const Item item = item_at(call, index_in(round));
    const Reach reach = reach_of(call, item);
    Step step = first_step(call, item, reach);
    Share share = share_of<LOADING_WARPS>(call, item, reach, step, warp, lane);
    do {
      const Step next = step_after(call, reach, step);
      const Share coming = share_of<LOADING_WARPS>(call, item, reach, next, warp, lane);
      const u32 note = step.start | (step.is_edge ? IS_EDGE : 0) | (next.start < reach.end ? 0 : IS_LAST);
      keys.push(item, CACHE(K_TYPE, k), step, share, note, warp, lane);
      values.push(item, CACHE(V_TYPE, v), step, share, note, warp, lane);
      step = next, share = coming;
    } while (step.start < reach.end);
  }
  keys.flush(warp, lane);
  commit_copies();
  values.flush(warp, lane);
  await_copies<0>();
}

template <int LATER_PRODUCTS>
DEVICE void weigh_scores(const Call& call, const Item& item, u32 note, Slot<K_AT>& keys, u32 first, u32 lane, Softmax& rows, Scores& s) {
  const Step step = {(int)(note & ~(IS_EDGE | IS_LAST)), (int)(note & IS_EDGE)};
  rows.weigh(call, item, step, first, lane, s, [&] {
    await_products<LATER_PRODUCTS>();
    settle(s);
    keys.release(lane);
  });
}

DEVICE void attend_items(const Call& call, u32 base, u32 warp, u32 lane) {
  const u32 crew = warp / 4, first = 16 * warp;
  Slot<K_AT> keys = {base};
  Slot<V_AT> values = {base};
  u32 held[HEAD_SIZE / 16][4];
  Scores s;
  Weights p;

  auto await_keys = [&] {
    keys.await_tile();
    show_to_products();
    return __shfl_sync(ALL_LANES, load_shared32(keys.note()), 0);
  };
  auto start_scores = [&] {
    const u64 queries = descriptor_of(base + crew * 64 * 128, 16), tile = descriptor_of(keys.tile(), 16);
    begin_products();
    UNROLL for (int i = 0; i < HEAD_SIZE / 16; i++) {
      if constexpr (Q_IS_HELD) multiply_keys(s, held[i], tile + (i / 4 * KEYS * 8 + i % 4 * 2), i);
      else multiply_keys(s, queries + (i / 4 * ROWS * 8 + i % 4 * 2), tile + (i / 4 * KEYS * 8 + i % 4 * 2), i);
    }
    commit_products();
  };
  auto start_sums = [&](Softmax& rows) {
    const u64 tile = descriptor_of(values.tile(), KEYS * 128);
    settle(rows.sums);
    begin_products();
    UNROLL for (int i = 0; i < KEYS / 16; i++) multiply_values(rows.sums, p[i], tile + i * 128, true);
    commit_products();
  };
  auto take_turn = [&] { join_named<256>(1 + crew); };
  auto pass_turn = [&] { pass_named<256>(1 + (crew + 1) % CREWS); };

  if (crew == CREWS - 1) pass_turn();
  Item item = item_at(call, index_in(0));
  fetch_queries(call, item, base, first, lane);
  for (int round = 1;; round++) {
    commit_copies();
    await_copies<0>();
    if constexpr (Q_IS_HELD) {
      __syncwarp();
      UNROLL for (int i = 0; i < HEAD_SIZE / 16; i++)
        load_matrices<false>(base + chunk_at<ROWS>(first + lane % 16, 2 * i + lane / 16), held[i][0], held[i][1], held[i][2], held[i][3]);
    } else {
      show_to_products();
      join_named<128>(1 + CREWS + crew);
    }

    Softmax rows;
    u32 note = await_keys();
    start_scores();
    weigh_scores<0>(call, item, note, keys, first, lane, rows, s);
    Softmax::narrow(s, p);
    values.await_tile();
    while (!(note & IS_LAST)) {
      note = await_keys();
      take_turn();
      start_scores();
      start_sums(rows);
      pass_turn();
      weigh_scores<1>(call, item, note, keys, first, lane, rows, s);
      // The assembler would put most of the softmax after the wait for the products. It cannot cross this wait for the
      // next V, which seems to need the totals: they are never negative.
      Slot<V_AT> coming = values;
      coming.advance();
      coming.parity ^= rows.total[0] + rows.total[1] < 0.f;
      coming.await_tile();
      await_products<0>();
      settle(rows.sums);
      values.release(lane);
      Softmax::narrow(s, p);
      rows.rescale();
    }
    show_to_products();
    start_sums(rows);

    const bool goes_on = index_in(round) < items_of(call);
    Item next = item;
    if (goes_on) fetch_queries(call, next = item_at(call, index_in(round)), base, first, lane);
    await_products<0>();
    settle(rows.sums);
    values.release(lane);
    rows.store(call, item, first, lane);
    if (!goes_on) break;
    item = next;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) prefill_split(PREFILL_PARAMETERS) {
  extern __shared__ __align__(1024) u8 shared[];
  const u32 base = (u32)__cvta_generic_to_shared(shared), warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const Call call = THIS_CALL;
  if (THREAD < 2 * STAGES) make_barrier(base + SIGNALS_AT + 32 * THREAD, 128 * LOADERS + 1), make_barrier(base + SIGNALS_AT + 32 * THREAD + 8, 4 * CREWS);
  SYNC();
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();
  if (warp < LOADING_WARPS) {
    give_up_registers<LOADER_REGISTERS>();
    load_items(call, base, warp, lane);
  } else {
    take_registers<CREW_REGISTERS>();
    attend_items(call, base, warp - LOADING_WARPS, lane);
  }
}
