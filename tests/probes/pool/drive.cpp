// The header's pool, run by the lines that drive.py takes.

#include <iostream>
#include <optional>
#include <sstream>
#include <sys/wait.h>

#include "elastic_pool.h"

using namespace gpu_advisor;
static std::optional<ElasticPool> pool;

static int64_t answer(const std::string& command, const std::vector<int64_t>& numbers) {
  int64_t word;
#define ASKS(name, ...) if (command == #name) return pool->name(__VA_ARGS__)
#define HOLDS(name) if (command == #name) return numbers.empty() ? int64_t(pool->name) : (pool->name = numbers[0], 0)
  ASKS(usable, ); ASKS(size_bytes, ); ASKS(capacity_bytes, ); ASKS(returned_bytes, ); ASKS(free_bytes, );
  ASKS(wanted_bytes, ); ASKS(balance, ); ASKS(resize, numbers[0]);
  HOLDS(keep_bytes); HOLDS(least_bytes); HOLDS(patience_ms); HOLDS(rebinds);
  if (command == "address") return int64_t(pool->data());
  if (command == "read") return pool->read(numbers[0], &word, 8), word;
  if (command == "write") return pool->write(numbers[0], &numbers[1], 8), 0;
  if (command == "open") return pool.emplace(numbers[0], numbers[1], numbers[2]), 0;
  if (command == "close") return pool->close(), 0;
  if (command == "drop") return pool.reset(), 0;
  if (command == "fork") return fork() && wait(nullptr) < 0;
  if (command == "leave") pool.reset(), _exit(0);
#ifdef ELASTIC_POOL_HIP
  if (int device; command == "left_behind" && !hipGetDevice(&device)) return 100 * device + hipGetLastError();
#endif
  std::abort();
}

int main() {
  for (std::string line, command; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::vector<int64_t> numbers;
    words >> command;
    for (int64_t number; words >> number;) numbers.push_back(number);
#define TELLS(kind) catch (const kind& error) { std::cout << #kind ": " << error.what() << std::endl; }
    try {
      std::cout << answer(command, numbers) << std::endl;
    }
    TELLS(PoolUnusableError) TELLS(OutOfMemoryError) TELLS(GpuError) TELLS(AdvisorError)
  }
}
