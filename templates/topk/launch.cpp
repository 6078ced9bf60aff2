// Queues the merge, unless the call lacks something or would be misread.

#include <stdint.h>

#include "topk.h"
#include "launch.h"

static bool is_within(int value, int most) { return value > 0 && value <= most; }

int topk_launch(const void* pairs, void* out, int rows, int width, int k, void* stream) {
  const bool fits = is_within(rows, TOPK_MOST_ROWS) && is_within(width, TOPK_MOST_WIDTH) && is_within(k, TOPK_MOST_K);
  if (!fits || !pairs || !out || (uintptr_t)pairs % 8 || (uintptr_t)out % 4) return INVALID_CALL;
  const Geometry at = {(size_t)rows * TOPK_PARTS, 1, 1, TOPK_THREADS, TOPK_OVERLAP};
  return LAUNCH(topk_select, at, stream, pairs, out, width, k);
}
