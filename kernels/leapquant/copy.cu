// Gives each target slot its source's state as it was after draft offset j of the last step, for a cached prefix.
// It does not fold, so the copy's cursor may lie past the window until the next normalize. The grid is (HEADS, requests, layers).

KERNEL(SIZE) leapquant_copy(POOL_PARAMETERS, GLOBAL const u64* offsets, GLOBAL const int* sources, GLOBAL const int* targets,
                            GLOBAL const int* draft_offsets, int with_history) {
  AWAIT_PREVIOUS_KERNEL();
  const int source = sources[GROUP_Y], target = targets[GROUP_Y], j = min(max(draft_offsets[GROUP_Y], 0), RECORDS - WINDOW);
  if (is_null(source, pages) || is_null(target, pages)) return;
  GLOBAL const u8* from = blob_of(pool, page_bytes, offsets[GROUP_Z], source, 0);
  GLOBAL u8* to = blob_of(pool, page_bytes, offsets[GROUP_Z], target, 0);
  for (int i = GROUP_X * SIZE + THREAD; with_history && i < CHANNELS / 8; i += HEADS * SIZE)
    for (int row = -HISTORY; row < TAPS - 1 - HISTORY; row++) AT(uint4, to, 0)[row * (CHANNELS / 8) + i] = AT(const uint4, from, 0)[(row + j) * (CHANNELS / 8) + i];

  from += GROUP_X * BLOB_BYTES, to += GROUP_X * BLOB_BYTES;
  _Pragma("unroll 8") for (int i = THREAD; i < HEADER / 16; i += SIZE) AT(uint4, to, 0)[i] = AT(const uint4, from, 0)[i];
  if (THREAD == 0) set_header(to, committed(header_of(from), j + 1), 0);
}
