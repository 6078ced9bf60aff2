// Reads the mask once for all the heads, so that `prefill_split` can skip the tiles that it hides, and need not read it
// where it is all zeros. It runs on a grid of (row tiles * survey words / SURVEY_WORDS rounded up, batch).

#define SURVEY_CREWS (SURVEY_THREADS / SURVEY_WORDS)

KERNEL(SURVEY_THREADS) prefill_survey(GLOBAL const u16* mask, GLOBAL const int* lengths, GLOBAL u16* workspace, int mask_stride,
                                      int every_length, int queries, int splits) {
  SHARED u32 parts[SURVEY_CREWS][SURVEY_WORDS];
  const int row_tile = GROUP_X % row_tiles_of(queries), lane = THREAD % SURVEY_WORDS, crew = THREAD / SURVEY_WORDS;
  const int word = GROUP_X / row_tiles_of(queries) * SURVEY_WORDS + lane, last = min((row_tile * ROWS + ROWS - 1) / GQA, queries - 1);
  AWAIT_PREVIOUS_KERNEL();
  LET_NEXT_KERNEL_START();

  // Of each pair of tokens, over the queries: the bits in which any differs from a hidden one.
  u32 shown[8] = {0, 0, 0, 0, 0, 0, 0, 0}, biased = 0;
  const int length = lengths ? lengths[GROUP_Y] : every_length, token = 16 * word;
  if (token < length) {
    UNROLL_BY_4 for (int query = row_tile * ROWS / GQA + crew; query <= last; query += SURVEY_CREWS) {
      GLOBAL const uint4* at = (GLOBAL const uint4*)(mask + (u64)(GROUP_Y * queries + query) * mask_stride + token);
      const uint4 low = at[0], high = at[1];
      const u32 pairs[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      const int position = length - queries + query;
      UNROLL for (int i = 0; i < 8; i++) {
        const u32 seen = (is_seen(position, token + 2 * i, length) ? 0xffffu : 0) | (is_seen(position, token + 2 * i + 1, length) ? 0xffff0000u : 0);
        shown[i] |= (pairs[i] ^ F16_HIDDEN * 0x10001u) & seen, biased |= pairs[i];
      }
    }
  }
  u32 found = biased ? UNEVEN : 0;
  UNROLL for (int i = 0; i < 8; i++) found |= (shown[i] & 0xffff ? 1u : 0u) << 2 * i | (shown[i] >> 16 ? 2u : 0u) << 2 * i;
  parts[crew][lane] = found;
  SYNC();
  if (crew == 0 && word < survey_words(mask_stride)) {
    UNROLL for (int other = 1; other < SURVEY_CREWS; other++) found |= parts[other][lane];
    survey_at(workspace, GROUPS_Y, queries, splits, mask_stride, GROUP_Y, row_tile)[word] = found;
  }
}
