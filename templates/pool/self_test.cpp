// Lets a second pool take memory and give it back, and checks that the first gives way, regrows and keeps its bytes.
// It takes at most 512 MiB. `self_test N` runs on card N.

#include <cstdio>
#include <random>

#include "elastic_pool.h"

using gpu_advisor::ElasticPool;

constexpr int CYCLES = 9;
constexpr int64_t PIECE = 32 << 20, FULL = 8 * PIECE, TAKEN = 6 * PIECE, KEPT = PIECE;

static bool report(const char* what, int cycles, int needed) {
  std::printf("%s: %s in %d of %d cycles\n", cycles >= needed ? "ok" : "WRONG", what, cycles, CYCLES);
  return cycles >= needed;
}

static bool run(int device) {
  ElasticPool pool(FULL, device, PIECE), rival(TAKEN, device, PIECE);
  if (pool.resize(FULL) < FULL || pool.free_bytes() < TAKEN + 2 * PIECE)
    throw gpu_advisor::OutOfMemoryError("the test needs 512 MiB free on the card");
  pool.least_bytes = KEPT;
  std::vector<uint64_t> written(KEPT / 8), found(KEPT / 8);
  std::generate(written.begin(), written.end(), std::mt19937_64());
  pool.write(0, written.data(), KEPT);
  const void* const start = pool.data();

  int returned = 0, regrew = 0, intact = 0;
  for (int cycle = 0; cycle < CYCLES; cycle++) {
    const int64_t free = pool.free_bytes();
    rival.resize(TAKEN);
    // The card is not full, so the pool is told to keep more free than there is, until the rival has gone.
    pool.keep_bytes = 2 * free;
    const int64_t cut = FULL - pool.balance();
    returned += cut > 0 && gpu_advisor::detail::is_back(pool.returned_bytes(), cut);
    rival.resize(0);
    pool.keep_bytes = free;
    regrew += pool.balance() >= FULL - PIECE;
    pool.resize(FULL);
    pool.read(0, found.data(), KEPT);
    intact += pool.data() == start && found == written;
  }
  // Other processes may move the free figure in a cycle or two.
  const bool passed[] = {report("the address and the kept bytes were unchanged", intact, CYCLES),
                         report("the free figure rose by what was cut", returned, CYCLES / 2 + 1),
                         report("the pool regrew to within one piece", regrew, CYCLES / 2 + 1)};
  return passed[0] && passed[1] && passed[2];
}

int main(int count, char** arguments) {
  try {
    return run(count > 1 ? std::atoi(arguments[1]) : 0) ? 0 : 1;
  } catch (const gpu_advisor::AdvisorError& error) {
    std::printf("WRONG: %s\n", error.what());
    return 1;
  }
}
