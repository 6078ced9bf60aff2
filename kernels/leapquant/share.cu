// What a step's work-group holds of its blob, and how it gets there.

#define WEIGHTS ((VECTORS + 3) / 4 * 4)
#if SM >= 80 && !defined(__OPENCL_VERSION__)
#define ON_TENSOR_CORES 1
#else
#define ON_TENSOR_CORES 0
#endif

typedef struct {
  Tokens tokens;
  float4 scaled[VECTORS][PADDED(SIZE) / 4 + 2];  // the vectors times the column scales
  uint4 updates[MOST_TERMS * SIZE / 8];
  float4 weights[MOST_TERMS][WEIGHTS / 4];  // each term's key times each vector
  float kept[MOST_TERMS];                   // what each term leaves of all that is older
} StepRoom;

// A thread's share of the blob. Four threads hold four rows of Z, and likewise one term's key.
typedef struct { uint4 residual[4][2]; float row_scale, column_scale; int cursor; } Share;

DEVICE void load_key(GLOBAL const u8* blob, int term, int terms, uint4* key) {
  UNROLL for (int i = 0; i < 4; i++)
    if (term < terms) key[i] = AT(const uint4, blob, key_at(term))[4 * i + THREAD % 4];
}

// The header goes first, since the records wait for it.
DEVICE void start_loading(GLOBAL const u8* blob, Share* share) {
  share->cursor = header_of(blob).cursor;
  share->row_scale = AT(const float, blob, ROW_SCALES)[THREAD], share->column_scale = AT(const float, blob, COLUMN_SCALES)[THREAD];
  UNROLL for (int r = 0; r < 4; r++)
    UNROLL for (int c = 0; c < 2; c++) share->residual[r][c] = AT(const uint4, blob, RESIDUAL)[(THREAD / 4 * 4 + r) * 8 + 4 * c + THREAD % 4];
}

// The scaled vector's four elements that meet word i of this thread's part of a row of Z.
DEVICE float4 scaled_four(LOCAL const StepRoom* room, int x, int i) {
  return room->scaled[x][PADDED(16 * (THREAD % 4)) / 4 + i / 4 * (PADDED(64) / 4) + i % 4];
}
DEVICE u32 residual_word(const Share* share, int row, int i) {
  const uint4 words = share->residual[row][i / 4];
  return i % 4 == 0 ? words.x : i % 4 == 1 ? words.y : i % 4 == 2 ? words.z : words.w;
}
