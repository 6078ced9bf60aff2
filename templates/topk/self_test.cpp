// Merges rows of each kind of score, from empty to full, and compares every id with a stable sort's.

#include <functional>
#include <numeric>

#include "self_test.h"
#include "topk.h"

struct Pair {
  float score;
  int id;
};

constexpr int UNWRITTEN = -777;

// The padding lies anywhere, and has the highest score.
static std::vector<Pair> random_row(int width, int valid, const std::function<float()>& score) {
  std::vector<Pair> row(width, {INFINITY, -1});
  for (int i = 0; i < std::min(valid, width); i++) row[i] = {score(), (int)(generator() >> 1)};
  std::shuffle(row.begin(), row.end(), generator);
  return row;
}

static std::vector<int> expected_of(const std::vector<Pair>& row, int k) {
  std::vector<int> best;
  for (size_t i = 0; i < row.size(); i++)
    if (row[i].id >= 0) best.push_back(i);
  std::stable_sort(best.begin(), best.end(), [&](int a, int b) { return row[a].score > row[b].score; });
  best.resize(std::min<size_t>(k, best.size()));
  std::sort(best.begin(), best.end());
  for (int& at : best) at = row[at].id;
  best.resize(k, -1);
  return best;
}

// With a spare row of output, which must stay as it is.
static int wrong_ids(void* stream, int width, int k, const std::function<float()>& score) {
  std::vector<Pair> pairs;
  std::vector<int> expected;
  for (int valid : {0, 1, k - 1, k, k + 1, (k + width) / 2, width}) {
    const std::vector<Pair> row = random_row(width, valid, score);
    const std::vector<int> ids = expected_of(row, k);
    pairs.insert(pairs.end(), row.begin(), row.end()), expected.insert(expected.end(), ids.begin(), ids.end());
  }
  expected.resize(expected.size() + k, UNWRITTEN);
  void* out = to_device(std::vector<int>(expected.size(), UNWRITTEN));
  require(topk_launch(to_device(pairs), out, pairs.size() / width, width, k, stream), "the merge");
  const std::vector<int> found = to_host<int>(stream, out, expected.size());
  return std::inner_product(found.begin(), found.end(), expected.begin(), 0, std::plus<>(), std::not_equal_to<>());
}

int main() {
  const std::pair<const char*, std::function<float()>> kinds[] = {
      {"distinct", [] { return std::normal_distribution<float>()(generator); }},
      {"tied", [] { return (float)(generator() % 7) - 3; }},
      {"zero", [] { return generator() % 2 ? 0.f : -0.f; }},
      {"far-flung", [] { return std::ldexp(std::normal_distribution<float>()(generator), (int)(generator() % 260) - 140); }},
  };
  void* stream = open_stream();
  bool passed = true;
  for (const auto& [name, score] : kinds) {
    const int wrong = wrong_ids(stream, TOPK_WIDTH, TOPK_K, score) + wrong_ids(stream, TOPK_WIDTH * 3 / 4 + 1, TOPK_K / 3 + 1, score);
    std::printf("%s: %d ids differ with %s scores\n", wrong ? "WRONG" : "ok", wrong, name);
    passed &= !wrong;
  }
  return !passed;
}
