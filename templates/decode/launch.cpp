// Queues the split kernel, and then the merge.

#include "decode.h"
#include "launch.h"

int decode_launch(const decode_call* call, void* stream) {
  if (!decode_is_complete(call)) return INVALID_CALL;
  const decode_call& c = *call;
  const int rows = c.batch * DECODE_QUERIES * DECODE_HEADS, query = DECODE_HEADS * DECODE_HEAD_SIZE;
  const size_t merging = (size_t)rows * DECODE_VALUE_SIZE / 8 * DECODE_MERGE_LANES;
  const Geometry split = {DECODE_GROUPS,  DECODE_SPLITS,       (size_t)c.batch,      DECODE_THREADS,
                          DECODE_OVERLAP, DECODE_SHARED_BYTES, DECODE_SHARED_PERCENT};
  const Geometry merge = {(merging + DECODE_MERGE_THREADS - 1) / DECODE_MERGE_THREADS, 1, 1, DECODE_MERGE_THREADS, DECODE_OVERLAP};
  if (const int error = LAUNCH(decode_split, split, stream, c.q, c.k.data, c.v.data, c.lengths, c.pages, c.mask, c.workspace,
                               c.k.outer, c.k.token, c.k.head, c.v.outer, c.v.token, c.v.head, DECODE_QUERIES * query, query,
                               DECODE_HEAD_SIZE, c.page_stride, c.mask_stride, 0, c.scale, c.soft_cap))
    return error;
  return LAUNCH(decode_merge, merge, stream, c.workspace, c.sinks, c.out, rows, c.out_scale);
}
