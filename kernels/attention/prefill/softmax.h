// The running softmax of the 16 rows that a warp owns, on the fragments that both kinds of matrix instruction give:
// a lane has the rows lane / 4 and 8 further on, and of every 8 tokens or elements the pair 2 * (lane % 4).

using Scores = float[KEYS / 8][4];
using Weights = u32[KEYS / 16][4];

// Weights are kept near the top of an f16's range, far from its subnormals. The shift moves only once one would pass
// 2^15, so that the sums are seldom rescaled.
constexpr float WEIGHT_AIM = 7.f, WEIGHT_LIMIT = 15.f;

// A lane's share of the mask, on an edge.
struct Biases {
  u32 pairs[KEYS / 8][2];
  DEVICE Biases(const Call& call, const Item& item, Step step, u32 first, u32 lane) {
    const int token = step.start + 2 * (lane % 4);
    UNROLL for (int h = 0; MASK && h < 2; h++) {
      const u32* row = (const u32*)(biases_of(call, item, first + lane / 4 + 8 * h) + token);
      UNROLL for (int n = 0; n < KEYS / 8; n++) pairs[n][h] = n / 2 * 16 < item.length - step.start ? __ldg(row + 4 * n) : 0;
    }
  }
};

struct Softmax {
  float sums[8 * PANELS][4] = {}, shift[2] = {LOWEST, LOWEST}, total[2] = {}, shrink[2];
  bool moved;

  // Turns dot products into weights, once `await_scores` has returned. The sums are then owed a `rescale`.
  template <class Await> DEVICE void weigh(const Call& call, const Item& item, Step step, u32 first, u32 lane, Scores& s, Await await_scores) {
    const float gain = SOFT_CAP ? 1.f : score_of(1.f, call.scale, 0.f);  // to units of log2
    auto await_capped = [&] {
      await_scores();
      UNROLL for (int n = 0; SOFT_CAP && n < KEYS / 8; n++)
        UNROLL for (int e = 0; e < 4; e++) s[n][e] = score_of(s[n][e], call.scale, call.soft_cap);
    };
    if (!MASK) await_capped();
    if (step.is_edge) {
      const Biases biases(call, item, step, first, lane);  // on their way during the wait
      if (MASK) await_capped();
      hide(call, item, step.start + 2 * (lane % 4), first + lane / 4, biases, LOG2_E * fast_reciprocal(gain), s);
    } else if (MASK) {
      await_capped();
    }

    float top[4];
    UNROLL for (int n = 0; n < KEYS / 8; n++)
      UNROLL for (int e = 0; e < 4; e++) top[e] = n ? fmaxf(top[e], s[n][e]) : s[n][e];
    UNROLL for (int h = 0; h < 2; h++) top[h] = fmaxf(top[2 * h], top[2 * h + 1]) * gain;
    moved = __any_sync(ALL_LANES, fmaxf(top[0] - shift[0], top[1] - shift[1]) > WEIGHT_LIMIT);
    if (moved) {
      UNROLL for (int h = 0; h < 2; h++) {
        UNROLL for (int other = 1; other < 4; other *= 2) top[h] = fmaxf(top[h], EXCHANGE(top[h], other));
        const float raised = fmaxf(shift[h], top[h] - WEIGHT_AIM);
        shrink[h] = fast_exp2(shift[h] - raised), shift[h] = raised, total[h] *= shrink[h];
      }
    }
    UNROLL for (int n = 0; n < KEYS / 8; n++)
      UNROLL for (int e = 0; e < 4; e++) total[e / 2] += s[n][e] = fast_exp2(s[n][e] * gain - shift[e / 2]);
  }

  static DEVICE void hide(const Call& call, const Item& item, int token, u32 row, const Biases& biases, float bias_gain, Scores& s) {
    UNROLL for (int h = 0; h < 2; h++) {
      const int position = position_of(call, item, row + 8 * h);
      const int first = first_seen(position) - token, last = last_seen(position, item.length) - token;
      UNROLL for (int n = 0; n < KEYS / 8; n++)
        UNROLL for (int e = 0; e < 2; e++) {
          float& score = s[n][2 * h + e];
          if (MASK) score += from_half(F16, biases.pairs[n][h], e) * bias_gain;
          if (8 * n + e > last || (WINDOW && 8 * n + e < first)) score = HIDDEN;
        }
    }
  }

  DEVICE void rescale() {
    if (!moved) return;
    UNROLL for (int n = 0; n < 8 * PANELS; n++)
      UNROLL for (int e = 0; e < 4; e++) sums[n][e] *= shrink[e / 2];
  }

  static DEVICE void narrow(const Scores& s, Weights& p) {
    UNROLL for (int n = 0; n < KEYS / 8; n++)
      UNROLL for (int h = 0; h < 2; h++) p[n / 2][n % 2 * 2 + h] = pack<BRAIN_V>(s[n][2 * h], s[n][2 * h + 1]);
  }

  DEVICE void store(const Call& call, const Item& item, u32 first, u32 lane) {
    UNROLL for (int h = 0; h < 2; h++) {
      const u32 row = first + lane / 4 + 8 * h;
      const bool stores = !is_spare(call, item, row);
      UNROLL for (int other = 1; other < 4; other *= 2) total[h] += EXCHANGE(total[h], other);
      const float factor = closing_scale(call, item, row, shift[h], total[h], stores && lane % 4 == 0);
      u8* const target = target_of(call, item, row);
      if (call.splits > 1 || IO_TYPE == (BRAIN_V ? BF16 : F16)) store_halves<BRAIN_V>(h, factor, target, stores, lane % 4);
      else if constexpr (IO_TYPE != F32) store_halves<IO_TYPE == BF16>(h, factor, target, stores, lane % 4);
      else if (stores)
        UNROLL for (int n = 0; n < HEAD_SIZE / 8; n++)
          ((float2*)target)[4 * n + lane % 4] = {sums[n][2 * h] * factor, sums[n][2 * h + 1] * factor};
    }
  }

  // A row's four lanes swap pairs until each has 8 neighbouring elements, and so write whole sectors.
  template <bool BRAIN> DEVICE void store_halves(int h, float factor, u8* target, bool stores, u32 t) {
    UNROLL for (int n = 0; n < HEAD_SIZE / 8; n += 4) {
      Words<16> x;
      UNROLL for (int j = 0; j < 4; j++) x.word[j] = pack<BRAIN>(sums[n + j][2 * h] * factor, sums[n + j][2 * h + 1] * factor);
      UNROLL for (int bit = 1; bit < 4; bit *= 2)
        UNROLL for (int j = 0; j < 4; j++) {
          if (j & bit) continue;
          const u32 got = EXCHANGE(t & bit ? x.word[j] : x.word[j + bit], bit);
          x.word[j] = t & bit ? got : x.word[j], x.word[j + bit] = t & bit ? x.word[j + bit] : got;
        }
      if (stores) ((Words<16>*)target)[n + t] = x;
    }
  }
};
