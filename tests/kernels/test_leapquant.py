"""A blob's whole life against NumPy, on each runtime that is here."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from gpu_advisor.kernels.attention.reference import dequantise, quantise
from gpu_advisor.kernels.leapquant import launcher, reference
from gpu_advisor.kernels.leapquant.launcher import Fused, LeapQuant, Pool, integers, upload
from gpu_advisor.kernels.leapquant.reference import Tokens, distance
from gpu_advisor.kernels.leapquant.shape import SIZE, STATE_BYTES, DeltaShape, source
from support import open_runtime

SHAPE = DeltaShape(1, 2, drafts=2, window=16)
SHAPES = [SHAPE, replace(SHAPE, window=32)]
MORE_SHAPES = [DeltaShape(2, 6, 0, 1, 8, 8, "bf16"), DeltaShape(3, 3, 7, 1, 64, 8), DeltaShape(4, 12, 4, 1, 41)]
PAGES, PADDING = 6, 0xA5


@pytest.fixture(params=["opencl", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "turing", "hip"))])
def runtime(request, monkeypatch):
    found = open_runtime(request.param.replace("turing", "cuda"), cpu=request.param == "opencl")
    if found.gpu.is_cpu and request.node.get_closest_marker("gpu"):
        pytest.skip("a CPU takes too long to compile every shape")
    if request.param == "turing":
        monkeypatch.setattr(launcher, "source", lambda *arguments: "#define SM 75\n" + source(*arguments))
        monkeypatch.setattr(type(found.gpu), "sm", 75)
    with found.scope():
        yield found


def over_shapes(shapes):
    return pytest.mark.parametrize(
        "shape", [*shapes, *(pytest.param(x, marks=pytest.mark.gpu) for x in MORE_SHAPES)], ids=str
    )


def limit(shape):
    return 8e-3 if shape.io_type == "bf16" else 1e-3


class Engine:
    """Layers of padded pages, whose blobs start as zeros."""

    def __init__(self, runtime, shape, layers=1):
        self.runtime, self.shape, self.gates = runtime, shape, reference.random_gates(shape)
        pages = np.full((layers, PAGES, shape.page_bytes + 48), PADDING, np.uint8)
        pages[..., : shape.page_bytes] = 0
        self.size, self.data = pages.shape, runtime.upload(pages)
        self.kernels = LeapQuant(runtime, shape, Pool(self.data, pages.shape[2], PAGES))
        self.offsets = [layer * pages[0].size + shape.history_bytes for layer in range(layers)]

    def pages(self):
        return self.runtime.read(self.data).reshape(self.size)

    def table(self, layers=None):
        return self.runtime.upload(np.array(self.offsets, np.int64)[layers or slice(None)])

    def normalize(self, slots, accepted, layers=None):
        self.kernels.normalize(self.table(layers), *(integers(self.runtime, x) for x in (slots, accepted)))

    def step(self, slots, counts, tokens, layer=0):
        given = upload(self.runtime, self.shape, tokens, np.cumsum([0, *counts]), self.gates)
        self.kernels.step(self.offsets[layer], integers(self.runtime, slots), given)
        return self.kernels.result(given)

    def store(self, slots, states):
        self.kernels.store(
            self.offsets[0], integers(self.runtime, slots), self.runtime.upload(states.astype(np.float32))
        )

    def states(self, slots):
        states = self.runtime.upload(np.full((len(slots), self.shape.heads, SIZE, SIZE), np.nan, np.float32))
        self.kernels.materialize(self.offsets[0], integers(self.runtime, slots), states)
        return self.runtime.read(states).view(np.float32).reshape(len(slots), -1, SIZE, SIZE)

    def run(self, slots, steps, seed=0, layers=None):
        """Full steps with every draft accepted. The last one's are left pending."""
        for number in range(steps):
            self.normalize(slots, [self.shape.tokens] * len(slots), layers)
            for layer in layers or range(len(self.offsets)):
                tokens = reference.random_tokens(
                    self.shape, self.shape.tokens * len(slots), 1000 * layer + seed + number
                )
                out = self.step(slots, [self.shape.tokens] * len(slots), tokens, layer)
        return out


def part(tokens, start, end):
    return Tokens(*(x[start:end] for x in tokens))


@over_shapes(SHAPES)
def test_the_life_cycle_agrees_with_numpy_and_stays_near_f32(runtime, shape):
    engine, rng, slots = Engine(runtime, shape), np.random.default_rng(0), [3, 1]
    exact = rng.standard_normal((2, shape.heads, SIZE, SIZE)) / 10
    engine.store(slots, exact)
    accepted, drifts = [1, 1], []
    for number in range(120):
        before = engine.pages()
        engine.normalize(slots, accepted)
        counts = rng.integers(1, shape.tokens + 1, 2)
        tokens, normal = reference.random_tokens(shape, counts.sum(), number), engine.pages()
        out, after = engine.step(slots, counts, tokens), engine.pages()
        for i, (slot, (start, end)) in enumerate(zip(slots, itertools.pairwise(np.cumsum([0, *counts])), strict=True)):
            expected, found, ours = (reference.blobs_of(shape, x[0, slot]) for x in (before, normal, after))
            for blob, other in zip(expected, found, strict=True):
                state = blob.load(blob.committed(accepted[i]))
                blob.normalize(accepted[i])
                assert (blob.header == other.header).all()
                assert distance(other.load(), state) <= 1.1 * distance(blob.load(), state) + 1e-6
            assert distance(out[start:end], reference.step(found, part(tokens, start, end), engine.gates)) < limit(
                shape
            )
            for blob, other in zip(found, ours, strict=True):
                assert (blob.header == other.header).all()
                assert all(distance(getattr(other, x), getattr(blob, x)) < 4e-4 for x in ("keys", "updates", "decays"))
            accepted[i] = rng.integers(1, counts[i] + 1)
            wanted, _ = reference.delta_rule(exact[i], part(tokens, start, start + accepted[i]), engine.gates)
            drifts.append(distance(out[start : start + accepted[i]], wanted))
    assert np.mean(drifts[120:]) < 6e-3
    assert max(drifts) < 3e-2
    assert (after[..., shape.page_bytes :] == PADDING).all()
    assert not after[0, [0, 2, 4, 5], : shape.page_bytes].any()
    assert distance(engine.states(slots)[1], np.stack([blob.load() for blob in ours])) < 1e-6


@pytest.mark.parametrize(
    ("dense", "outer", "bound"),
    [(1, 0, 6.3e-3), (1, 40, 2e-4), (0, 1, 1e-5), (0, 0, 1e-30), (1e37, 0, 8e-3), (1e-20, 0, 8e-3)],
)
def test_a_stored_state_comes_back(runtime, dense, outer, bound):
    engine, rng = Engine(runtime, SHAPE), np.random.default_rng(0)
    states = dense * rng.standard_normal((1, 2, SIZE, SIZE)) + outer * np.outer(*rng.standard_normal((2, SIZE)))
    engine.store([2], states)
    blob = reference.Blob(SHAPE.layout, np.zeros(SHAPE.layout.bytes, np.uint8))
    blob.fold(states[0, 0])
    assert distance(engine.states([2]), states) < bound
    assert distance(blob.load(), states[0, 0]) < bound
    if dense == 1:  # the same bytes, but for a rounding here and there
        ours = reference.blobs_of(SHAPE, engine.pages()[0, 2])[0]
        assert distance(ours.w, blob.w) < 1e-3
        assert (ours.residual == blob.residual).mean() > 0.97


@over_shapes(SHAPES)
def test_a_rejected_draft_leaves_no_trace(runtime, shape):
    drafted, plain = Engine(runtime, shape), Engine(runtime, shape)
    for number in range(shape.window + 3):
        tokens = reference.random_tokens(shape, shape.tokens, number)
        for engine in (drafted, plain):
            engine.normalize([1], [1])
        np.testing.assert_array_equal(
            drafted.step([1], [shape.tokens], tokens)[:1], plain.step([1], [1], part(tokens, 0, 1))
        )
    np.testing.assert_array_equal(drafted.states([1]), plain.states([1]))


def test_null_slots_are_untouched_and_give_zeros(runtime):
    engine, null = Engine(runtime, SHAPE), [0, -1, PAGES, 2**31 - 1]
    garbage = np.random.default_rng(0).integers(0, 256, engine.size, np.uint8)
    runtime.write(engine.data, garbage)
    assert not engine.run(null, 1).any()
    assert not engine.states(null).any()
    engine.store(null, np.ones((4, 2, SIZE, SIZE)))
    engine.kernels.copy(engine.table(), *(integers(runtime, x) for x in ([0, 1], [1, PAGES], [0, 0])))
    np.testing.assert_array_equal(engine.pages(), garbage)


@pytest.mark.parametrize("header", [(-1, 0), (3, -2), (17, 2), (2**31 - 1, 2**31 - 1)])
def test_a_recycled_header_reads_as_empty(runtime, header):
    engine = Engine(runtime, SHAPE)
    pages = engine.pages()
    for blob in reference.blobs_of(SHAPE, pages[0, 1]):
        blob.header[:], blob.keys[:], blob.updates[:], blob.decays[:] = header, np.nan, np.nan, np.nan
    runtime.write(engine.data, pages)
    np.testing.assert_array_equal(engine.run([1], 7), Engine(runtime, SHAPE).run([1], 7))


def test_more_tokens_than_it_was_compiled_for_give_nan(runtime):
    out = Engine(runtime, SHAPE).step([1, 2], [5, 0], reference.random_tokens(SHAPE, 5))
    assert np.isnan(out).all((1, 2)).tolist() == [False] * 3 + [True] * 2


@over_shapes(SHAPES)
def test_a_grouped_normalize_gives_the_bytes_of_one_for_each_layer(runtime, shape):
    grouped, apart, slots = Engine(runtime, shape, 3), Engine(runtime, shape, 3), [4, 0, 2]
    steps = shape.window // shape.tokens + 2
    grouped.run(slots, steps)
    for layer in range(3):
        apart.run(slots, steps, layers=[layer])
    assert reference.blobs_of(shape, grouped.pages()[2, 4])[0].residual.any()
    np.testing.assert_array_equal(grouped.pages(), apart.pages())


def test_groups_with_their_own_block_tables_never_touch_each_others_slots(runtime):
    together, tables = Engine(runtime, SHAPE, 6), {(0, 3): [1, 2], (1, 4): [3, 1], (2, 5): [5, 4]}
    for number in range(8):
        for layers, slots in tables.items():
            together.run(slots, 1, number, list(layers))
    for layers, slots in tables.items():
        alone = Engine(runtime, SHAPE, 6)
        alone.run(slots, 8, 0, list(layers))
        np.testing.assert_array_equal(together.pages()[list(layers)], alone.pages()[list(layers)])
        assert set(np.nonzero(together.pages()[layers[0], :, : SHAPE.page_bytes].any(1))[0]) == set(slots)


@over_shapes(SHAPES)
@pytest.mark.parametrize("draft", [0, 2])
def test_a_copied_prefix_continues_identically(runtime, shape, draft):
    engine, draft = Engine(runtime, shape, 2), min(draft, shape.drafts)
    engine.run([1], -(-shape.window // shape.tokens))  # so that the last draft fills the window
    before = engine.pages()
    engine.kernels.copy(engine.table(), *(integers(runtime, [x]) for x in (1, 4, draft)))
    np.testing.assert_array_equal(engine.pages()[:, :4], before[:, :4])
    engine.normalize([1, 4], [draft + 1, 1])
    np.testing.assert_array_equal(engine.run([1], 7, 50), engine.run([4], 7, 50))


@over_shapes(SHAPES)
def test_a_replayed_graph_equals_eager_steps(runtime, shape):
    eager, replayed = Engine(runtime, shape), Engine(runtime, shape)
    tokens = reference.random_tokens(shape, shape.tokens)
    slots, accepted, table = integers(runtime, [2]), integers(runtime, [1]), replayed.table()
    given = upload(runtime, shape, tokens, [0, shape.tokens], replayed.gates)
    eager.normalize([2], [1]), eager.step([2], [shape.tokens], tokens)

    def work():
        replayed.kernels.normalize(table, slots, accepted)
        replayed.kernels.step(replayed.offsets[0], slots, given)

    work()
    replay = runtime.record(work)
    for number in range(shape.window + 2):
        tokens, kept = reference.random_tokens(shape, shape.tokens, number), 1 + number % shape.tokens
        for buffer, values in zip(
            (*given.tokens, accepted), (*(quantise(x, shape.io_type) for x in tokens), np.int32([kept])), strict=True
        ):
            runtime.write(buffer, values)
        replay()
        eager.normalize([2], [kept])
        np.testing.assert_array_equal(replayed.kernels.result(given), eager.step([2], [shape.tokens], tokens))
    np.testing.assert_array_equal(replayed.pages(), eager.pages())


@over_shapes([SHAPE])
@pytest.mark.parametrize("silu", [False, True])
def test_the_fused_step_equals_its_parts(runtime, shape, silu):
    engine, rng, slots = Engine(runtime, shape), np.random.default_rng(0), [2, 0, 5]
    taps, norm = (
        reference.rounded(rng.standard_normal((shape.channels, 4)) / 2, shape.io_type),
        rng.uniform(0.5, 2, SIZE),
    )
    arrivals, accepted = integers(runtime, np.zeros((3, shape.key_heads))), np.ones(3, int)
    histories = [np.zeros((3, shape.channels))] * 3
    for number in range(shape.window + 4):
        if number == 5:  # the request moves to a copy of its slot
            engine.kernels.copy(engine.table(), *(integers(runtime, [x]) for x in (2, 3, accepted[0] - 1)))
            slots[0], accepted[0] = 3, 1
        starts = np.cumsum([0, *rng.integers(1, shape.tokens + 1, 3)])
        rows = reference.rounded(rng.standard_normal((starts[-1], shape.channels + shape.heads * SIZE)), shape.io_type)
        tokens = reference.random_tokens(shape, starts[-1], number)
        packed = (runtime.upload(quantise(x, shape.io_type)) for x in (rows, np.hstack([tokens.b, tokens.a]), taps))
        fused = Fused(*packed, runtime.upload(norm.astype(np.float32)), 1e-6, silu, arrivals)
        engine.normalize(slots, accepted)
        before, given = engine.pages(), upload(runtime, shape, tokens, starts, engine.gates)
        engine.kernels.fused(engine.offsets[0], integers(runtime, slots), integers(runtime, accepted), fused, given)
        out = engine.kernels.result(given)
        assert not out[starts[1] : starts[2]].any()
        for i in (0, 2):
            own = slice(starts[i], starts[i + 1])
            inputs, z = np.split(rows[own], [shape.channels], 1)
            mixed = Tokens(*reference.convolve(shape, histories[i], inputs, taps), tokens.a[own], tokens.b[own])
            outputs = reference.step(reference.blobs_of(shape, before[0, slots[i]]), mixed, engine.gates)
            assert distance(
                out[own], reference.gated_norm(outputs, z.reshape(outputs.shape), norm, 1e-6, silu=silu)
            ) < limit(shape)
            accepted[i] = rng.integers(1, len(inputs) + 1)
            histories[i] = np.concatenate([histories[i], inputs[: accepted[i]]])[-3:]
    assert not runtime.read(arrivals).any()


@over_shapes([SHAPE])
def test_the_f32_step_keeps_the_state_after_each_token(runtime, shape):
    rng, gates, count = np.random.default_rng(0), reference.random_gates(shape), shape.tokens
    states = rng.standard_normal((count + 2, shape.heads, SIZE, SIZE), np.float32)
    data, tokens = runtime.upload(states), reference.random_tokens(shape, count + 1)
    kernels = LeapQuant(runtime, shape, Pool(data, shape.heads * STATE_BYTES, len(states)))
    given = upload(runtime, shape, tokens, [0, count, count + 1], gates)
    kernels.exact_step(
        0, integers(runtime, [1, 0]), integers(runtime, [range(1, count + 1), [count + 1] * count]), given
    )
    out, after, exact = (
        kernels.result(given),
        dequantise(runtime.read(data), "f32").reshape(states.shape),
        states[1].astype(float),
    )
    for t in range(count):
        assert distance(out[t], reference.delta_rule(exact, part(tokens, t, t + 1), gates)[0][0]) < limit(shape)
        assert distance(after[t + 1], exact) < 1e-6
    assert not out[-1].any()
    np.testing.assert_array_equal(after[[0, -1]], states[[0, -1]])
