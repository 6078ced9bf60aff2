// How a prefill call is cut up. The queries that read one KV head are its columns, query by query. An item is ROWS
// of them, against one split's share of the tiles of KEYS tokens that they can see: tiles are dealt to splits in turn.
//
// `prefill_split` takes the number of queries, the batch and the splits at launch, and a grid of (items) or fewer.
// With one split it writes the output itself, and there is no merge. The scale must be positive.
// With MASK, `prefill_survey` runs first, and its findings follow the partials in the workspace.

#define PREFILL_PARAMETERS \
  SPLIT_PARAMETERS, GLOBAL const float *sinks, GLOBAL u8 *out, int batch, int queries, int splits, float out_scale

typedef struct {
  GLOBAL const u8 *q, *k, *v;
  GLOBAL const int *lengths, *pages;
  GLOBAL const u16* mask;
  GLOBAL u16* workspace;
  u64 k_outer, k_token, k_head, v_outer, v_token, v_head;
  u32 q_outer, q_query, q_head;
  int page_stride, mask_stride, every_length;
  float scale, soft_cap;
  GLOBAL const float* sinks;
  GLOBAL u8* out;
  int batch, queries, splits;
  float out_scale;
} Call;
#define THIS_CALL                                                                                                       \
  {q, k, v, lengths, pages, mask, workspace, k_outer, k_token, k_head, v_outer, v_token, v_head, q_outer, q_query, q_head, \
   page_stride, mask_stride, every_length, scale, soft_cap, sinks, out, batch, queries, splits, out_scale}

typedef struct { int sequence, kv_head, row_tile, split, length; } Item;

#define PANELS ((HEAD_SIZE + 63) / 64)  // of 64 elements

DEVICE int row_tiles_of(int queries) { return (queries * GQA + ROWS - 1) / ROWS; }
DEVICE int items_of(Call call) { return call.batch * KV_HEADS * row_tiles_of(call.queries) * call.splits; }
DEVICE u64 shares_of(int batch, int queries, int splits) { return (u64)batch * queries * HEADS * splits; }

// Heads go in sections of about SECTION items, so that those in flight share their K and V in the L2 cache. Later
// queries see more, so within a section the items go by query: down in the last, which ends the call with short ones,
// and up and down in turn before it, so that neighbours always take much the same time.
DEVICE Item item_at(Call call, u32 index) {
  const u32 row_tiles = row_tiles_of(call.queries), all = call.batch * KV_HEADS, place = index / call.splits;
  const u32 usual = min((SECTION - 1) / (row_tiles * call.splits) + 1, all), section = place / (usual * row_tiles);
  const u32 heads = min(usual, all - section * usual), within = place - section * usual * row_tiles;
  const u32 head = section * usual + within % heads, step = within / heads;
  Item item;
  item.sequence = head / KV_HEADS, item.kv_head = head % KV_HEADS, item.split = index - place * call.splits;
  item.row_tile = ((all - 1) / usual - section) % 2 ? step : row_tiles - 1 - step;
  item.length = call.lengths ? call.lengths[item.sequence] : call.every_length;
  return item;
}

// Row r of an item. Spare rows repeat the last.
DEVICE u32 column_of(Call call, Item item, int r) { return min(item.row_tile * ROWS + r, call.queries * GQA - 1); }
DEVICE int is_spare(Call call, Item item, int r) { return item.row_tile * ROWS + r >= call.queries * GQA; }
DEVICE int query_of(Call call, Item item, int r) { return column_of(call, item, r) / GQA; }
DEVICE int head_of(Call call, Item item, int r) { return item.kv_head * GQA + column_of(call, item, r) % GQA; }
DEVICE int position_of(Call call, Item item, int r) { return item.length - call.queries + query_of(call, item, r); }
DEVICE u32 row_of(Call call, Item item, int r) {
  return (item.sequence * call.queries + query_of(call, item, r)) * HEADS + head_of(call, item, r);
}
DEVICE GLOBAL const u8* q_of(Call call, Item item, int r) {
  const u64 element = (u64)item.sequence * call.q_outer + (u64)query_of(call, item, r) * call.q_query + (u64)head_of(call, item, r) * call.q_head;
  return call.q + element * IO_BYTES;
}
DEVICE GLOBAL const u16* biases_of(Call call, Item item, int r) {
  return call.mask + (u64)(item.sequence * call.queries + query_of(call, item, r)) * call.mask_stride;
}
#define CACHE(type, x) cache_of(type, call.x, call.x##_outer, call.x##_token, call.x##_head, item.sequence, item.kv_head)
DEVICE GLOBAL const u8* token_of(Call call, Item item, Cache cache, u32 token) {
  return locate(cache, PAGE ? *page_entry(call.pages, call.page_stride, item.sequence, token) : 0, token);
}

// The survey has a word for each 16 tokens of each row tile: a bit for each token that some row sees, and UNEVEN
// unless the mask is all zeros there.
#define UNEVEN 0x10000u
DEVICE int survey_words(int mask_stride) { return (mask_stride + KEYS - 1) / KEYS * (KEYS / 16); }
DEVICE GLOBAL u32* survey_at(GLOBAL u16* workspace, int batch, int queries, int splits, int mask_stride, int sequence, int row_tile) {
  const u64 shares = splits > 1 ? shares_of(batch, queries, splits) : 0;
  return (GLOBAL u32*)denominator_at(workspace, shares, shares) + (u64)(sequence * row_tiles_of(queries) + row_tile) * survey_words(mask_stride);
}

// The tokens from `first` up to `end` are those that some row may see, and all may see from `all_first` up to `all_end`.
typedef struct { int first, end, all_first, all_end; GLOBAL const u32* survey; } Reach;
DEVICE Reach reach_of(Call call, Item item) {
  const int earliest = position_of(call, item, 0), latest = position_of(call, item, ROWS - 1);
  Reach reach;
  reach.first = first_seen(earliest), reach.end = last_seen(latest, item.length) + 1;
  reach.all_first = first_seen(latest), reach.all_end = last_seen(earliest, item.length) + 1;
  reach.survey = survey_at(call.workspace, call.batch, call.queries, call.splits, call.mask_stride, item.sequence, item.row_tile);
  return reach;
}

// Any other token may hold a NaN, which a weight of zero would not hide, so it is read as zeros.
DEVICE int is_wanted(Reach reach, int token) {
  return token >= reach.first && token < reach.end && (!MASK || reach.survey[token / 16] >> token % 16 & 1);
}

// On an edge, not every row sees every token as it is. A step that starts past the reach sees nothing.
typedef struct { int start, is_edge; } Step;
DEVICE Step step_from(Call call, Reach reach, int start) {
  u32 found = 0;
  for (; MASK && start < reach.end; start += call.splits * KEYS) {
    found = 0;
    UNROLL for (int i = 0; i < KEYS / 16; i++) found |= reach.survey[start / 16 + i];
    if (found % UNEVEN) break;
  }
  Step step;
  step.start = start, step.is_edge = found >= UNEVEN || start < reach.all_first || start + KEYS > reach.all_end;
  return step;
}
DEVICE Step first_step(Call call, Item item, Reach reach) { return step_from(call, reach, (reach.first / KEYS + item.split) * KEYS); }
DEVICE Step step_after(Call call, Reach reach, Step step) { return step_from(call, reach, step.start + call.splits * KEYS); }

// What a row's sums are multiplied by as they are stored. A partial's denominator is stored here too.
DEVICE float closing_scale(Call call, Item item, int r, float shift, float sum, int stores) {
  if (call.splits > 1) {
    const u32 share = row_of(call, item, r) * call.splits + item.split;
    if (stores) *denominator_at(call.workspace, shares_of(call.batch, call.queries, call.splits), share) = log_denominator(shift, sum);
    return partial_scale(sum);
  }
  const float sink = SINKS ? fast_exp2(call.sinks[head_of(call, item, r)] * LOG2_E - shift) : 0.f;
  return sum > 0.f ? UNPACKED_SCALE(V_TYPE) * call.out_scale * fast_reciprocal(sum + sink) : 0.f;
}
DEVICE GLOBAL u8* target_of(Call call, Item item, int r) {
  const u32 row = row_of(call, item, r);
  return call.splits > 1 ? (GLOBAL u8*)partial_at(call.workspace, row * call.splits + item.split) : call.out + (u64)row * (VALUE_SIZE * IO_BYTES);
}
