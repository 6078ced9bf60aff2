// The variant for NVIDIA's tensor cores, from Turing on. A work-group takes one item, and each of its warps BANDS sets of
// 16 rows. There is room for one tile of K and one of V: each arrives while the other is in use.

constexpr int WARPS = THREADS / 32, BANDS = ROWS / (16 * WARPS);
using Keys = Loader<K_TYPE, WARPS>;
using Values = Loader<V_TYPE, WARPS>;

constexpr int K_AT = Q_BYTES, V_AT = K_AT + TILE_BYTES, STAGING_AT = V_AT + TILE_BYTES;
static_assert(SHARED_BYTES == STAGING_AT + (Keys::STAGING_BYTES > Values::STAGING_BYTES ? Keys::STAGING_BYTES : Values::STAGING_BYTES),
              "the launcher's layout differs");

template <class Kind> DEVICE void finish(u32 staging, u32 tile, u32 warp, u32 lane) {
  commit_copies();
  await_copies<0>();
  if constexpr (Kind::STAGED) Kind::widen(staging, tile, warp, lane);
  SYNC();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) prefill_split(PREFILL_PARAMETERS) {
  extern __shared__ __align__(1024) u8 shared[];
  const u32 base = (u32)__cvta_generic_to_shared(shared), warp = threadIdx.x / 32, lane = threadIdx.x % 32, first = 16 * BANDS * warp;
  const u32 k_tile = base + K_AT, v_tile = base + V_AT, staging = base + STAGING_AT;
  const Call call = THIS_CALL;
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();
  const Item item = item_at(call, GROUP_X);
  const Reach reach = reach_of(call, item);
  Share share;
  auto start_keys = [&](Step step) {
    if (step.start >= reach.end) return;
    share = share_of<WARPS>(call, item, reach, step, warp, lane);
    Keys::start(item, CACHE(K_TYPE, k), step, share, Keys::STAGED ? staging : k_tile, warp, lane);
  };
  Step step = first_step(call, item, reach);
  start_keys(step);
  UNROLL for (int b = 0; b < BANDS; b++) fetch_queries(call, item, base, first + 16 * b, lane);

  Softmax rows[BANDS];
  while (step.start < reach.end) {
    finish<Keys>(staging + Keys::skew_of(item), k_tile, warp, lane);
    Values::start(item, CACHE(V_TYPE, v), step, share, Values::STAGED ? staging : v_tile, warp, lane);
    const Step next = step_after(call, reach, step);

    Scores s[BANDS] = {};
    UNROLL for (int chunk = 0; chunk < HEAD_SIZE / 8; chunk += 2) {
      u32 a[BANDS][4], x[4];
      UNROLL for (int b = 0; b < BANDS; b++)
        load_matrices<false>(base + chunk_at<ROWS>(first + lane % 16, chunk + lane / 16) + b * 2048, a[b][0], a[b][1], a[b][2], a[b][3]);
      UNROLL for (int n = 0; n < KEYS / 8; n += 2) {
        load_matrices<false>(k_tile + chunk_at<KEYS>(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2) + n * 1024, x[0], x[1], x[2], x[3]);
        UNROLL for (int b = 0; b < BANDS; b++)
          UNROLL for (int h = 0; h < 2; h++) mma<BRAIN_K>(s[b][n + h], a[b][0], a[b][1], a[b][2], a[b][3], x[2 * h], x[2 * h + 1]);
      }
    }
    finish<Values>(staging + Values::skew_of(item), v_tile, warp, lane);
    start_keys(next);

    Weights p[BANDS];
    UNROLL for (int b = 0; b < BANDS; b++) {
      rows[b].weigh(call, item, step, first + 16 * b, lane, s[b], [] {});
      rows[b].rescale();
      Softmax::narrow(s[b], p[b]);
    }
    UNROLL for (int t = 0; t < KEYS / 16; t++)
      UNROLL for (int n = 0; n < HEAD_SIZE / 8; n += 2) {
        u32 x[4];
        load_matrices<true>(v_tile + chunk_at<KEYS>(lane % 16, n + lane / 16) + t * 2048, x[0], x[1], x[2], x[3]);
        UNROLL for (int b = 0; b < BANDS; b++)
          UNROLL for (int h = 0; h < 2; h++)
            mma<BRAIN_V>(rows[b].sums[n + h], p[b][t][0], p[b][t][1], p[b][t][2], p[b][t][3], x[2 * h], x[2 * h + 1]);
      }
    step = next;
  }
  commit_copies();
  await_copies<0>();  // Q's, if there was no step
  UNROLL for (int b = 0; b < BANDS; b++) rows[b].store(call, item, first + 16 * b, lane);
}
