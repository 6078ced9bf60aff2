// Queues the split kernel, and then the merge. Prefill surveys its mask first, and merges only if it splits.

#include "phase_.h"
#include "launch.h"

#define SPLIT_ARGUMENTS                                                                                                          \
  c.q, c.k.data, c.v.data, c.lengths, c.pages, c.mask, c.workspace, c.k.outer, c.k.token, c.k.head, c.v.outer, c.v.token, c.v.head, \
      queries * query, query, PHASE_HEAD_SIZE, c.page_stride, c.mask_stride, 0, c.scale, c.soft_cap

int phase_launch(const phase_call* call, void* stream) {
  if (!phase_is_complete(call)) return INVALID_CALL;
  const phase_call& c = *call;
  const int query = PHASE_HEADS * PHASE_HEAD_SIZE;
  Geometry split = {PHASE_GROUPS, 1, 1, PHASE_THREADS, PHASE_OVERLAP, PHASE_SHARED_BYTES, PHASE_SHARED_PERCENT};
#if PHASE_TAKES_ANY_QUERIES
  const int queries = c.queries;
#if PHASE_MASK
  const size_t surveying = phase_row_tiles(call) * ((phase_survey_words(call) + PHASE_SURVEY_WORDS - 1) / PHASE_SURVEY_WORDS);
  const Geometry survey = {surveying, (size_t)c.batch, 1, PHASE_SURVEY_THREADS, PHASE_OVERLAP};
  if (const int error = LAUNCH(prefill_survey, survey, stream, c.mask, c.lengths, c.workspace, c.mask_stride, 0, queries, PHASE_SPLITS))
    return error;
#endif
  const size_t items = phase_row_tiles(call) * c.batch * PHASE_KV_HEADS * PHASE_SPLITS;
  if (!split.x || items < split.x) split.x = items;
  const int error = LAUNCH(prefill_split, split, stream, SPLIT_ARGUMENTS, c.sinks, c.out, c.batch, queries, PHASE_SPLITS, c.out_scale);
#else
  const int queries = PHASE_QUERIES;
  split.y = PHASE_SPLITS, split.z = c.batch;
  const int error = LAUNCH(decode_split, split, stream, SPLIT_ARGUMENTS);
#endif

#if PHASE_TAKES_ANY_QUERIES && PHASE_SPLITS == 1
  return error;
#else
  const int rows = c.batch * queries * PHASE_HEADS;
  const size_t merging = (size_t)rows * PHASE_VALUE_SIZE / 8 * PHASE_MERGE_LANES;
  const Geometry merge = {(merging + PHASE_MERGE_THREADS - 1) / PHASE_MERGE_THREADS, 1, 1, PHASE_MERGE_THREADS, PHASE_OVERLAP};
  return error ? error : LAUNCH(attention_merge, merge, stream, c.workspace, c.sinks, c.out, rows, c.out_scale);
#endif
}
