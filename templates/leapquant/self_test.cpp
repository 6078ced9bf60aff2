// Takes a request through its whole life, beside the delta rule in double precision. It is also an example of each call.
//
// A group has two layers: the first takes plain steps, and the second fused ones. The request shares each launch with a
// null slot, has some of its drafts rejected, moves to a copy of its slot on the way, and is folded more than once.

#include <array>
#include <numeric>

#include "leapquant.h"
#include "self_test.h"

using Numbers = std::vector<double>;

constexpr int SIZE = LEAPQUANT_SIZE, HEADS = LEAPQUANT_HEADS, TOKENS = LEAPQUANT_TOKENS, TAPS = LEAPQUANT_TAPS;
constexpr int KEYS = LEAPQUANT_KEY_HEADS * SIZE, VALUES = HEADS * SIZE, CHANNELS = LEAPQUANT_CHANNELS, STATES = VALUES * SIZE;
constexpr int EXPONENT_BITS = LEAPQUANT_BF16 ? 8 : 5, MANTISSA_BITS = 15 - EXPONENT_BITS;
constexpr int PAGES = 4, FIRST_SLOT = 3, SECOND_SLOT = 1, PAGE_BYTES = LEAPQUANT_PAGE_BYTES + 48, PADDING = 0xa5;
constexpr float EPSILON = 1e-6f;
// Each fold rounds the state to 8 bits, which costs up to 0.7% of it.
constexpr double ROUNDED_LIMIT = 3e-2, EXACT_LIMIT = LEAPQUANT_BF16 ? 8e-3 : 1e-3;

static void* stream;
static std::vector<float> a_log(HEADS), dt_bias(HEADS, -3);

static void* integers(const std::vector<int>& values) { return to_device(values); }
static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Random activations: as numbers, and on the device.
struct Rows {
  Rows(int count, int width) : width(width) {
    std::vector<uint16_t> bits(count * width);
    for (uint16_t& x : bits) x = random_bits(EXPONENT_BITS, MANTISSA_BITS, 0), numbers.push_back(from_bits(x, EXPONENT_BITS, MANTISSA_BITS));
    given = {to_device(bits), width};
  }
  const double* operator[](int token) const { return &numbers[token * width]; }
  int width;
  Numbers numbers;
  leapquant_rows given;
};

// A step's inputs. Token 0 is the null slot's.
struct Step {
  explicit Step(int count) : count(count) {
    run = {integers({0, 1, 1 + count}), to_device(a_log), to_device(dt_bias), to_device(std::vector<uint16_t>((1 + count) * VALUES, 0xffff))};
  }
  leapquant_tokens tokens() const { return {q.given, k.given, v.given, a.given, b.given}; }

  // Of the outputs, which for the null slot are zeros.
  double error(Numbers expected) const {
    Numbers out;
    for (uint16_t bits : to_host<uint16_t>(stream, run.out, (1 + count) * VALUES)) out.push_back(from_bits(bits, EXPONENT_BITS, MANTISSA_BITS));
    expected.insert(expected.begin(), VALUES, 0);
    return error_of(out.data(), expected);
  }

  int count;
  Rows q{1 + count, KEYS}, k{1 + count, KEYS}, v{1 + count, VALUES}, a{1 + count, HEADS}, b{1 + count, HEADS};
  Rows rows{1 + count, CHANNELS + VALUES}, gates{1 + count, 2 * HEADS};
  leapquant_run run;
};

// What a layer should hold.
struct Exact {
  Numbers state, history = Numbers((TAPS - 1) * CHANNELS);

  // One token, whose output is appended.
  void advance(const double* q, const double* k, const double* v, const double* a, const double* b, Numbers& out) {
    auto dot = [](const double* x, const double* y) { return std::inner_product(x, x + SIZE, y, 0.0); };
    for (int head = 0; head < HEADS; head++) {
      const int at = head / (HEADS / LEAPQUANT_KEY_HEADS) * SIZE;
      const double kept = std::exp(-std::exp(a_log[head]) * std::log1p(std::exp(a[head] + dt_bias[head])));
      const double q_size = std::sqrt(SIZE * (dot(q + at, q + at) + 1e-6)), k_size = std::sqrt(dot(k + at, k + at) + 1e-6);
      for (int i = head * SIZE; i < (head + 1) * SIZE; i++) {
        double* row = &state[i * SIZE];
        const double update = sigmoid(b[head]) * (v[i] - kept * dot(row, k + at) / k_size);
        for (int e = 0; e < SIZE; e++) row[e] = kept * row[e] + update * k[at + e] / k_size;
        out.push_back(dot(row, q + at) / q_size);
      }
    }
  }
  void plain(const Step& s, int t, Numbers& out) { advance(s.q[t], s.k[t], s.v[t], s.a[t], s.b[t], out); }

  void fused(const Step& s, int t, const Rows& taps, const std::vector<float>& norm, Numbers& out) {
    Numbers mixed(CHANNELS), y;
    history.insert(history.end(), s.rows[t], s.rows[t] + CHANNELS);
    for (int c = 0; c < CHANNELS; c++) {
      for (int tap = 0; tap < TAPS; tap++) mixed[c] += taps[c][tap] * history[tap * CHANNELS + c];
      mixed[c] *= sigmoid(mixed[c]);
    }
    history.erase(history.begin(), history.begin() + CHANNELS);
    advance(&mixed[0], &mixed[KEYS], &mixed[2 * KEYS], s.gates[t] + HEADS, s.gates[t], y);
    for (int i = 0; i < VALUES; i++) {
      const double *head = &y[i / SIZE * SIZE], z = s.rows[t][CHANNELS + i];
      out.push_back(y[i] / std::sqrt(std::inner_product(head, head + SIZE, head, 0.0) / SIZE + EPSILON) * norm[i % SIZE] * z * sigmoid(z));
    }
  }
};

// Two states, of which the first is for the null slot.
static std::vector<float> random_states() {
  std::vector<float> states(2 * STATES);
  for (float& x : states) x = std::normal_distribution<float>(0, 0.1f)(generator);
  return states;
}

static bool test_the_life_cycle() {
  std::vector<uint8_t> bytes(2 * PAGES * PAGE_BYTES, PADDING);
  auto is_own = [](size_t at) {
    const int slot = at / PAGE_BYTES % PAGES;
    return (slot == FIRST_SLOT || slot == SECOND_SLOT) && at % PAGE_BYTES < LEAPQUANT_PAGE_BYTES;
  };
  for (int layer = 0; layer < 2; layer++) std::fill_n(&bytes[(layer * PAGES + FIRST_SLOT) * (size_t)PAGE_BYTES], LEAPQUANT_HISTORY_BYTES, 0);
  const std::vector<uint64_t> offsets = {LEAPQUANT_HISTORY_BYTES, (uint64_t)PAGES * PAGE_BYTES + LEAPQUANT_HISTORY_BYTES};
  leapquant_group group = {{to_device(bytes), PAGE_BYTES, PAGES}, 2, to_device(offsets), 2, integers({0, FIRST_SLOT})};
  auto layer = [&](int i) { return leapquant_layer{group.pool, offsets[i], group.requests, group.slots}; };

  std::array<Exact, 2> exact;
  for (int i = 0; i < 2; i++) {
    const std::vector<float> states = random_states();
    const leapquant_layer own = layer(i);
    exact[i].state.assign(states.begin() + STATES, states.end());
    require(leapquant_launch_store(&own, to_device(states), stream), "store");
  }

  const Rows taps(CHANNELS, TAPS);
  std::vector<float> norm(SIZE);
  for (float& x : norm) x = std::uniform_real_distribution<float>(0.5f, 2)(generator);
  leapquant_projections projections = {{}, {}, integers({1, 1}), taps.given.data, to_device(norm), EPSILON, 1, nullptr};
  projections.arrivals = integers(std::vector<int>(2 * LEAPQUANT_KEY_HEADS));
  double worst[2] = {};
  for (int number = 0, committed = 0; committed < 2 * (LEAPQUANT_WINDOW + TOKENS) + 3; number++) {
    const Step step(number % 3 ? TOKENS : 1 + generator() % TOKENS);
    const int accepted = 1 + generator() % step.count;
    const leapquant_tokens tokens = step.tokens();
    projections.rows = step.rows.given, projections.gates = step.gates.given;
    require(leapquant_launch_normalize(&group, projections.accepted, stream), "normalize");
    for (int i = 0; i < 2; i++) {
      const leapquant_layer own = layer(i);
      require(i ? leapquant_launch_fused(&own, &projections, &step.run, stream) : leapquant_launch_step(&own, &tokens, &step.run, stream), "a step");
      Exact drafted = exact[i];
      Numbers expected;
      for (int t = 1; t <= step.count; t++) {
        i ? drafted.fused(step, t, taps, norm, expected) : drafted.plain(step, t, expected);
        if (t == accepted) exact[i] = drafted;
      }
      worst[i] = std::max(worst[i], step.error(expected));
    }
    committed += accepted, projections.accepted = integers({1, accepted});
    if (number == 2) {
      const void* moved = integers({0, SECOND_SLOT});
      require(leapquant_launch_copy(&group, moved, integers({0, accepted - 1}), 1, stream), "copy");
      group.slots = moved, projections.accepted = integers({1, 1});
    }
  }

  double worst_state = 0;
  require(leapquant_launch_normalize(&group, projections.accepted, stream), "normalize");
  for (int i = 0; i < 2; i++) {
    const leapquant_layer own = layer(i);
    void* states = to_device(random_states());
    require(leapquant_launch_materialize(&own, states, stream), "materialize");
    exact[i].state.insert(exact[i].state.begin(), STATES, 0);
    worst_state = std::max(worst_state, error_of(to_host<float>(stream, states, 2 * STATES).data(), exact[i].state));
  }
  size_t strays = 0;
  bytes = to_host<uint8_t>(stream, group.pool.data, bytes.size());
  for (size_t at = 0; at < bytes.size(); at++) strays += !is_own(at) && bytes[at] != PADDING;
  const bool passed[] = {report("the worst step", worst[0], ROUNDED_LIMIT), report("the worst fused step", worst[1], ROUNDED_LIMIT),
                         report("the last state", worst_state, ROUNDED_LIMIT), report("other slots and the padding", strays, 0)};
  return std::count(std::begin(passed), std::end(passed), false) == 0;
}

static bool test_the_f32_step() {
  const std::vector<float> states = random_states();
  const leapquant_layer layer = {{to_device(states), sizeof(float) * STATES, 2}, 0, 2, integers({0, 1})};
  const Step step(TOKENS);
  const leapquant_tokens tokens = step.tokens();
  std::vector<int> targets(2 * TOKENS);
  targets.back() = 1;
  require(leapquant_launch_delta_step(&layer, integers(targets), &tokens, &step.run, stream), "the f32 step");
  Exact exact = {Numbers(states.begin() + STATES, states.end())};
  Numbers expected;
  for (int t = 1; t <= TOKENS; t++) exact.plain(step, t, expected);
  const double state_error = error_of(to_host<float>(stream, layer.pool.data, 2 * STATES).data() + STATES, exact.state);
  return report("the f32 step", std::max(step.error(expected), state_error), EXACT_LIMIT);
}

int main() {
  stream = open_stream();
  for (float& x : a_log) x = std::uniform_real_distribution<float>(-3, 0)(generator);
  const bool life = test_the_life_cycle(), plain = test_the_f32_step();
  return !(life && plain);
}
