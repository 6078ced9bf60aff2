"""LeapQuant's PyTorch ops. Without a GPU, they reach the same kernels through PoCL, which reads host memory."""

import ctypes
import types
import warnings

import numpy as np
import pytest

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.leapquant import reference
from gpu_advisor.kernels.leapquant.reference import Tokens, distance
from gpu_advisor.kernels.leapquant.shape import SIZE, DeltaShape
from gpu_advisor.kernels.runtimes.base import Buffer
from support import open_runtime

torch = pytest.importorskip("torch")
from gpu_advisor import ops  # noqa: E402
from gpu_advisor.kernels.pytorch import calls, leapquant  # noqa: E402

SHAPE, LAYOUT = DeltaShape(1, 2, drafts=2, window=16), ops.StateLayout(1, 2, drafts=2, window=16)
GATES, PAGES, PADDING = reference.random_gates(SHAPE), 5, 0xA5
NAMES = [name for name in ops.__all__ if name.startswith(("delta", "leapquant"))]


def cpu_as_a_card():
    runtime, tables = open_runtime("opencl", cpu=True), []
    if not runtime.gpu.is_cpu:
        pytest.skip("OpenCL runs on a GPU here")
    import pyopencl as cl

    def launcher(kernel, grid, threads, layout, overlap):
        numbers = (1,) if kernel.function_name.endswith(("normalize", "copy")) else (1, 3)

        def argument(position, kind, value):
            if kind != "Q" or position in numbers:
                return {"i": int, "f": float, "Q": np.uint64}[kind](value)
            return Buffer(cl.SVM(np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(value))), 1)

        def launch(_, *values):
            assert len(values) == len(layout) == kernel.num_args
            runtime.launch(kernel, grid, threads, [*map(argument, range(len(layout)), layout, values)])
            runtime.read(flush)

        return launch

    def upload(array):
        tables.append(array)
        return Buffer(array.ctypes.data, array.nbytes)

    flush = runtime.allocate(4)
    stand_in = types.SimpleNamespace(
        gpu=runtime.gpu, kernel=runtime.kernel, launcher=launcher, upload=upload, make_current=lambda: None
    )
    return calls.Card(
        stand_in, lambda: -1, lambda _: 0, lambda: False, lambda *like: torch.empty_strided(*like[:2], dtype=like[2])
    )


@pytest.fixture(scope="module")
def cpu():
    card, library = cpu_as_a_card(), torch.library.Library("gpu_advisor", "IMPL")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leapquant, "card_at", lambda index: card if index < 0 else calls.card_at(index))
        for name in NAMES:
            library.impl(name, getattr(ops, f"_{name}"), "CPU")
        yield "cpu"
    library._destroy()


@pytest.fixture
def cuda():
    return "cuda" if torch.cuda.is_available() else pytest.skip("PyTorch sees no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def host(x):
    return (x.float() if x.is_floating_point() else x).cpu().numpy().copy()


def layer(device):
    pages = torch.full((PAGES, LAYOUT.page_bytes + 48), PADDING, dtype=torch.uint8, device=device)
    pages[:, : LAYOUT.page_bytes] = 0
    return pages


def projected(tokens, device, dtype=torch.float16):
    """Q, K, V, a and b as slices of one projection, as they are in a model; and the layer's gates."""
    row = torch.from_numpy(np.hstack([x.reshape(len(x), -1) for x in tokens])).to(device, dtype)
    parts = zip(row.split([x[0].size for x in tokens], 1), tokens, strict=True)
    return *(part.view(x.shape) for part, x in parts), *(torch.from_numpy(x).to(device) for x in GATES)


def examples(device, seed=0):
    """Each op's arguments, for two requests of three tokens and one."""
    random = torch.Generator().manual_seed(seed)

    def normal(*sizes, dtype=torch.float32):
        return torch.randn(sizes, generator=random).to(device, dtype)

    slots, ones, starts = (integers(x, device) for x in ([3, 1], [1, 1], [0, 3, 4]))
    *tokens, a_log, dt_bias = projected(reference.random_tokens(SHAPE, 4, seed), device)
    pages = layer(device)
    ops.leapquant_store(pages, slots, normal(2, 2, SIZE, SIZE), LAYOUT)
    ops.leapquant_step(pages, slots, starts, *tokens, a_log, dt_bias, LAYOUT)
    values = {
        **dict(zip("qkvab", tokens, strict=True)),
        "pages": pages,
        "layers": [pages.clone(), pages.clone()],
        "layout": LAYOUT,
        "a_log": a_log,
        "slots": slots,
        "sources": slots,
        "accepted": ones,
        "drafts": ones,
        "starts": starts,
        "dt_bias": dt_bias,
        "targets": integers([2, 4], device),
        "states": normal(2, 2, SIZE, SIZE),
        "rows": normal(4, SHAPE.channels + 2 * SIZE, dtype=torch.float16),
        "gates": normal(4, 4, dtype=torch.float16),
        "taps": normal(SHAPE.channels, 4, dtype=torch.float16),
        "norm": normal(SIZE),
        "arrivals": integers([[0]] * 8, device),
    }
    exact = values | {"states": normal(PAGES, 2, SIZE, SIZE), "targets": integers([[2, 4, 3], [1, 0, 0]], device)}
    return {
        name: {
            x.name: (exact if name == "delta_step" else values)[x.name]
            for x in getattr(ops, name)._schema.arguments
            if x.name in values
        }
        for name in NAMES
    }


@pytest.mark.parametrize(
    ("device", "kind"),
    [("cpu", "f16"), *(pytest.param("cuda", kind, marks=pytest.mark.gpu) for kind in ("f16", "bf16"))],
    indirect=["device"],
)
def test_a_life_cycle_on_separate_layers_stays_near_the_exact_recurrence(device, kind):
    rng, dtype = np.random.default_rng(0), {"f16": torch.float16, "bf16": torch.bfloat16}[kind]
    layers = sorted((layer(device) for _ in range(2)), key=lambda x: -x.data_ptr())
    exact, slots, accepted = rng.standard_normal((2, 2, SIZE, SIZE)) / 10, [0, 3], 1
    for pages, state in zip(layers, exact, strict=True):
        ops.leapquant_store(pages, integers([3], device), torch.from_numpy(state[None]).float().to(device), LAYOUT)
    for number in range(20):
        if number == 9:
            ops.leapquant_copy(layers, *(integers([x], device) for x in (3, 1, accepted - 1)), LAYOUT)
            slots = [0, 1]
        ops.leapquant_normalize(layers, integers(slots, device), integers([1, accepted], device), LAYOUT)
        accepted = 1 + number % 3
        for i, pages in enumerate(layers):
            tokens = reference.random_tokens(DeltaShape(1, 2, io_type=kind), 4, 2 * number + i)
            given = integers(slots, device), integers([0, 1, 4], device), *projected(tokens, device, dtype)
            out = ops.leapquant_step(pages, *given, LAYOUT)
            expected, _ = reference.delta_rule(exact[i], Tokens(*(x[1 : 1 + accepted] for x in tokens)), GATES)
            assert (out.dtype, out[0].any().item()) == (dtype, False)
            assert distance(host(out[1 : 1 + accepted]), expected) < 3e-2
    ops.leapquant_normalize(layers, integers([1], device), integers([accepted], device), LAYOUT)
    for pages, state in zip(layers, exact, strict=True):
        assert distance(host(ops.leapquant_materialize(pages, integers([1], device), LAYOUT))[0], state) < 2e-2
        assert (pages[:, LAYOUT.page_bytes :] == PADDING).all()
        assert not pages[[0, 2, 4], : LAYOUT.page_bytes].any()


@pytest.mark.parametrize("silu", [False, True])
def test_the_fused_op_agrees_with_its_parts(device, silu):
    given = examples(device)["leapquant_fused"]
    blobs = reference.blobs_of(SHAPE, host(given["pages"][3]))
    out = host(ops.leapquant_fused(**given, epsilon=1e-3, silu=silu))
    (inputs, z), (b, a) = (
        np.split(host(given["rows"][:3]), [SHAPE.channels], 1),
        np.split(host(given["gates"][:3]), 2, 1),
    )
    mixed = reference.convolve(SHAPE, np.zeros((3, SHAPE.channels)), inputs, host(given["taps"]))
    outputs = reference.step(blobs, Tokens(*mixed, a, b), GATES)
    expected = reference.gated_norm(outputs, z.reshape(outputs.shape), host(given["norm"]), 1e-3, silu=silu)
    assert distance(out[:3], expected) < 2e-3
    assert not given["arrivals"].any()


def test_the_f32_op_writes_a_state_for_each_token_in_padded_pages(device):
    given = examples(device)["delta_step"]
    given["states"] = given["states"].repeat(1, 2, 1, 1)[:, 2:]
    exact, tokens = host(given["states"][3]).astype(float), Tokens(*(host(given[name][:3]) for name in "qkvab"))
    out = host(ops.delta_step(**given))
    assert distance(out[:3], reference.delta_rule(exact, tokens, GATES)[0]) < 1e-3
    assert distance(host(given["states"][3]), exact) < 1e-5


@pytest.mark.parametrize(
    ("name", "argument", "change", "message"),
    [
        ("leapquant_step", "pages", lambda x: x[:, :4096], "pages of at least"),
        ("leapquant_step", "pages", lambda x: x.view(torch.float16), "must be uint8"),
        ("leapquant_step", "pages", lambda x: x[:, 8:], "16-byte boundary"),
        ("leapquant_step", "pages", lambda x: x[:, :-8].contiguous(), "multiple of 16 bytes apart"),
        ("leapquant_step", "pages", lambda x: x[:1].expand(PAGES, -1), "must not overlap"),
        ("leapquant_step", "layout", lambda x: x._replace(heads=1), "v must be"),
        ("leapquant_step", "layout", lambda x: x._replace(window=32), "pages of at least"),
        ("leapquant_step", "layout", lambda x: x._replace(rank=5), "rank of 4 or 8"),
        ("leapquant_step", "layout", lambda x: x[:2], "must be a StateLayout"),
        ("leapquant_step", "slots", lambda x: x.long(), "slots must be torch.int32"),
        ("leapquant_step", "slots", lambda x: x[:, None], "slots must be int32"),
        ("leapquant_step", "slots", lambda x: x.repeat(2)[::2], "slots must lie together"),
        ("leapquant_step", "starts", lambda x: x[:2], r"starts must be torch.int32 \[3\]"),
        ("leapquant_step", "q", lambda x: x.bfloat16(), "q must be torch.float16"),
        ("leapquant_step", "v", lambda x: x.float(), "f16 or bf16"),
        ("leapquant_step", "v", lambda x: x.transpose(0, 1).contiguous().transpose(0, 1), "v must lie together"),
        ("leapquant_step", "v", lambda x: x.clone().requires_grad_(), "no gradient"),
        ("leapquant_step", "a_log", lambda x: x.half(), "a_log must be torch.float32"),
        ("leapquant_fused", "arrivals", lambda x: x[:1], "arrivals must be"),
        ("leapquant_fused", "rows", lambda x: x[:, SIZE:], "rows must be"),
        ("leapquant_fused", "taps", lambda x: x.T.contiguous().T, "taps must lie together"),
        ("leapquant_normalize", "layers", lambda x: [x[0], x[0]], "a layer twice"),
        ("leapquant_normalize", "layers", lambda x: [x[0], x[1][:3]], "as many pages"),
        ("leapquant_normalize", "layers", lambda x: [x[0], x[1][:, 8:]], "16-byte boundary"),
        ("leapquant_normalize", "layers", lambda x: [], "from 1 to"),
        ("leapquant_normalize", "accepted", lambda x: x[:1], "accepted must be"),
        ("leapquant_copy", "drafts", lambda x: x[:1], "drafts must be"),
        ("leapquant_store", "states", lambda x: x.transpose(2, 3), "states must lie together"),
        ("delta_step", "states", lambda x: x.transpose(2, 3), "states must lie together"),
        ("delta_step", "targets", lambda x: x[:1], "targets must be"),
    ],
)
def test_what_would_be_misread_is_refused(cpu, name, argument, change, message):
    given = examples(cpu)[name]
    with pytest.raises(AdvisorError, match=message):
        getattr(ops, name)(**given | {argument: change(given[argument])})


def test_a_call_follows_its_own_strides_and_not_the_last_calls(device):
    given = examples(device)["leapquant_step"]
    expected = ops.leapquant_step(**given)
    for name in "qkvab" * 2:
        assert torch.equal(ops.leapquant_step(**given | {name: given[name].contiguous()}), expected)


def test_no_requests_launch_nothing(device):
    given = examples(device)["leapquant_step"]
    none = {name: given[name][:0] for name in ("slots", *"qkvab")} | {"starts": given["starts"][:1]}
    assert ops.leapquant_step(**given | none).shape == (0, 2, SIZE)
    ops.leapquant_normalize([given["pages"]], none["slots"], none["slots"], LAYOUT)


@pytest.mark.parametrize("name", NAMES)
def test_each_op_declares_what_it_changes_and_what_it_gives(device, name):
    given = examples(device)[name]
    with warnings.catch_warnings(action="ignore"):
        checks = torch.library.opcheck(
            getattr(ops, name), (*given.values(),), test_utils=("test_schema", "test_faketensor")
        )
    assert set(checks.values()) == {"SUCCESS"}


def serve(given):
    """Every op in turn, each on what the last left."""
    step, fused = given["leapquant_step"], given["leapquant_fused"]
    layers, slots, copies = given["leapquant_copy"]["layers"], step["slots"], given["leapquant_copy"]["targets"]
    ops.leapquant_normalize(layers, slots, fused["accepted"], LAYOUT)
    first = ops.leapquant_step(**step | {"pages": layers[0], "v": -step["v"]})
    second = ops.leapquant_fused(**fused | {"pages": layers[1]})
    ops.leapquant_copy(**given["leapquant_copy"])
    states = ops.leapquant_materialize(layers[1], copies, LAYOUT)
    ops.leapquant_store(layers[0], copies, -states, LAYOUT)
    return -first, -second, states, ops.delta_step(**given["delta_step"])


def assert_serves_as_eager(run, given, device):
    eager = examples(device)
    for number in range(SHAPE.window + 2):
        for each in (eager, given):
            each["leapquant_fused"]["accepted"].fill_(1 + number % 3)
        torch.testing.assert_close(run(), serve(eager), rtol=0, atol=0)
    for name, changed in (("leapquant_copy", "layers"), ("delta_step", "states")):
        torch.testing.assert_close(given[name][changed], eager[name][changed], rtol=0, atol=0)


def test_the_compiled_ops_equal_the_eager_ones(device):
    given = examples(device)
    compiled = torch.compile(serve, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert_serves_as_eager(lambda: compiled(given), given, device)


@pytest.mark.gpu
def test_a_replayed_graph_equals_eager_calls(cuda):
    given, graph = examples(cuda), torch.cuda.CUDAGraph()
    changed = [*given["leapquant_copy"]["layers"], given["delta_step"]["states"]]
    before = [x.clone() for x in changed]
    serve(given)
    for x, old in zip(changed, before, strict=True):
        x.copy_(old)
    with torch.cuda.graph(graph):
        results = serve(given)
    assert_serves_as_eager(lambda: graph.replay() or results, given, cuda)


@pytest.mark.gpu
def test_a_call_waits_for_its_own_streams_inputs(cuda):
    given = examples(cuda)["leapquant_step"]
    expected = ops.leapquant_step(**given)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        v = torch.zeros_like(given["v"])
        torch.cuda._sleep(50_000_000)
        assert torch.equal(ops.leapquant_step(**given | {"v": v.copy_(given["v"])}), expected)
