// `decode_split` runs on a grid of (bands * PASSES, splits, batch). A band is BAND neighbouring KV heads, and a pass
// serves COLUMNS of each one's queries. Tiles of tokens are dealt to the splits in turn, so the whole grid reads
// one moving window of the cache: a range of tokens for each split was up to 6 us slower on an H100.

#define PASSES ((GQA * QUERIES + COLUMNS - 1) / COLUMNS)
#define Q_OF(kv_head, c) \
  (q + ((u64)GROUP_Z * q_outer + (query_of(c) * q_query + head_of(kv_head, c) * q_head)) * IO_BYTES)

// Column c of this pass among its KV head's queries. Spare columns repeat the last query.
DEVICE int column_of(int c) { return min(GROUP_X % PASSES * COLUMNS + c, GQA * QUERIES - 1); }
DEVICE int is_spare(int c) { return c >= COLUMNS || GROUP_X % PASSES * COLUMNS + c >= GQA * QUERIES; }
DEVICE int query_of(int c) { return QUERIES == 1 ? 0 : column_of(c) / GQA; }
DEVICE int first_kv_head(void) { return GROUP_X / PASSES * BAND; }
DEVICE int head_of(int kv_head, int c) { return kv_head * GQA + column_of(c) % GQA; }
DEVICE int row_of(int kv_head, int c) { return (GROUP_Z * QUERIES + query_of(c)) * HEADS + head_of(kv_head, c); }

DEVICE int position_of(int query, int length) { return length - QUERIES + query; }

#define CACHE(type, x) cache_of(type, x, x##_outer, x##_token, x##_head, GROUP_Z, first_kv_head())

DEVICE GLOBAL u16* partial_of(GLOBAL u16* workspace, int row) { return partial_at(workspace, row * GROUPS_Y + GROUP_Y); }
DEVICE GLOBAL float* denominator_of(GLOBAL u16* workspace, int row) {
  return denominator_at(workspace, (u64)GROUPS_Z * QUERIES * HEADS * GROUPS_Y, row * GROUPS_Y + GROUP_Y);
}
