"""The PyTorch ops. Without a GPU, the layouts that they read off tensors go to the same kernel through OpenCL."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from gpu_advisor.kernels.attention import launcher, operands, reference
from gpu_advisor.kernels.attention.phases import candidates
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from support import open_runtime

torch = pytest.importorskip("torch")
from gpu_advisor import ops  # noqa: E402
from gpu_advisor.kernels.pytorch import attention  # noqa: E402

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
PAGED = AttentionShape(8, 2, 64, 333, "bf16", "bf16", batch=3, page=16, io_type="bf16")
LAYOUTS = {  # from [page, K or V, token, head, element]
    "side by side": lambda x: x.permute(0, 2, 3, 1, 4).flatten(3).transpose(1, 2),
    "side by side, by head": lambda x: x.permute(0, 3, 2, 1, 4).flatten(3),
    "halves": lambda x: x.transpose(0, 1).contiguous(),
    "halves of each page": lambda x: x,
}
SHAPES = [
    AttentionShape(8, 2, 128, 700, queries=3, batch=2, io_type="f16", window=300, sinks=True),
    AttentionShape(6, 3, 64, 701, "q8_0", "q4_0", batch=2, mask=True, causal=False, soft_cap=True),
    AttentionShape(8, 2, 128, 700, "fp8", "fp8", queries=2, strided=True, io_type="bf16"),
    AttentionShape(16, 1, 576, 300, "bf16", "bf16", batch=2, latent=512, io_type="bf16"),
]


@pytest.fixture
def cuda():
    return "cuda" if torch.cuda.is_available() else pytest.skip("PyTorch sees no GPU")


def tensors(shape, device):
    inputs = reference.random_inputs(shape)

    def cache(rows, kind):
        x = torch.from_numpy(rows).to(device).view(DTYPES.get(kind, torch.uint8)).unflatten(-1, (shape.kv_heads, -1))
        return x.transpose(1, 2).contiguous().transpose(1, 2) if shape.strided else x

    # Q is a slice of a wider projection, as it is in a model.
    q = torch.from_numpy(inputs.q).to(device, DTYPES[shape.io_type]).repeat(1, 1, 2, 1)[:, :, : shape.heads]
    k = cache(inputs.k, shape.k_type)
    v = k[..., : shape.latent] if shape.latent else cache(inputs.v, shape.v_type)
    tokens = k.shape[1] // 16 * 16
    lengths, mask, sinks = (torch.from_numpy(x).to(device) for x in (inputs.lengths, inputs.mask, inputs.sinks))
    given = attention.Tensors(
        q,
        k[:, :tokens],
        v[:, :tokens],
        lengths,
        None,
        *(x if on else None for x, on in ((mask, shape.mask), (sinks, shape.sinks))),
    )
    options = {"causal": shape.causal, "window": shape.window, "soft_cap": inputs.soft_cap * shape.soft_cap}
    return given, options, reference.attention(shape, inputs)


def in_pages(given, layout):
    pages = torch.from_numpy(operands.shuffled_pages(PAGED, given.k.shape[1])).to(given.q.device)
    ordered = torch.stack([x.unflatten(1, (-1, PAGED.page)).flatten(0, 1) for x in (given.k, given.v)], 1)
    return LAYOUTS[layout](ordered[pages.flatten().argsort()]), pages


def agrees(out, expected):
    assert out.shape == expected.shape
    return reference.error(out.double().cpu().numpy(), expected) < (1.6e-2 if out.dtype == torch.bfloat16 else 2e-3)


def through_opencl(given, options):
    shape, steps = attention.describe(given, **options)
    runtime = open_runtime("opencl", cpu=True)

    def upload(x):
        raw = (
            np.zeros(16, np.uint8) if x is None else torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).numpy()
        )
        return runtime.upload(raw if x is None else raw[x.storage_offset() * x.element_size() :])

    with runtime.scope():
        q, k, v, lengths, pages, mask, sinks = map(upload, given)
        caches = operands.Cache(k, *steps[:3]), operands.Cache(v, *steps[3:6])
        run = launcher.Attention(runtime, shape, candidates(shape, runtime.gpu)[0], steps[10])
        run(
            operands.Operands(
                q, steps[6:9], *caches, lengths, pages, steps[9], mask, steps[10], sinks, float(options["soft_cap"])
            )
        )
        return shape, torch.from_numpy(run.result()).to(given.q.dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_tensors_are_read_as_they_lie(shape):
    given, options, expected = tensors(shape, "cpu")
    found, out = through_opencl(given, options)
    assert found == replace(shape, length=given.k.shape[1])
    assert agrees(out, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_of_vllms_layouts_is_read_as_it_lies(layout):
    given, options, expected = tensors(PAGED, "cpu")
    cache, pages = in_pages(given, layout)
    k, v = attention.paged_views(cache, 0)
    assert k.untyped_storage().data_ptr() == v.untyped_storage().data_ptr() == cache.untyped_storage().data_ptr()
    assert agrees(through_opencl(given._replace(k=k, v=v, pages=pages), options)[1], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x._replace(lengths=x.lengths.long()), "lengths must be int32"),
        (lambda x: x._replace(lengths=x.lengths[:1]), "lengths must be int32"),
        (lambda x: x._replace(v=x.v[:, :16]), "same sequences, tokens and heads"),
        (lambda x: x._replace(k=x.k[:1], v=x.v[:1]), "a sequence for each"),
        (lambda x: x._replace(k=x.k.float()), "holds no head of 128"),
        (lambda x: x._replace(v=x.v[..., :64]), "must be k's start"),
        (lambda x: x._replace(q=x.q.repeat(1, 1, 1, 2)[..., ::2]), "must lie together"),
        (lambda x: x._replace(mask=torch.zeros(2, 3, 64, dtype=torch.float16)), "mask must be"),
        (lambda x: x._replace(sinks=x.sinks.to("meta")), "one device"),
    ],
)
def test_what_would_be_misread_is_refused(change, message):
    given, options, _ = tensors(SHAPES[0], "cpu")
    with pytest.raises(AdvisorError, match=message):
        attention.describe(change(given), **options)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_trace_knows_the_result_without_running(shape):
    given, options, expected = tensors(shape, "cpu")
    out = ops.decode_attention(*(x if x is None else x.to("meta") for x in given), **options)
    assert (out.shape, out.dtype) == (expected.shape, given.q.dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_op_agrees_eagerly_and_compiled(cuda, shape):
    given, options, expected = tensors(shape, cuda)
    assert agrees(ops.decode_attention(*given, **options), expected)
    compiled = torch.compile(lambda q, *rest: -ops.decode_attention(q + 0, *rest, **options), fullgraph=True)
    assert agrees(-compiled(*given), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_paged_op_agrees_and_follows_the_lengths_in_a_graph(cuda, layout):
    given, _, expected = tensors(PAGED, cuda)
    cache, pages = in_pages(given, layout)
    lengths, graph = torch.zeros_like(given.lengths), torch.cuda.CUDAGraph()
    assert not ops.paged_attention(given.q[:, 0], cache, pages, lengths).any()
    with torch.cuda.graph(graph):
        out = ops.paged_attention(given.q[:, 0], cache, pages, lengths)
    lengths.copy_(given.lengths)
    graph.replay()
    assert agrees(out, expected[:, 0])
    torch.library.opcheck(ops.paged_attention, (given.q, cache.nan_to_num(), pages, lengths))


@pytest.mark.gpu
def test_threads_on_their_own_streams_wait_for_their_own_inputs(cuda):
    given, options, expected = tensors(SHAPES[0], cuda)
    torch.cuda.synchronize()
    results = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                q = torch.zeros_like(given.q)
                torch.cuda._sleep(1_000_000)
                results.append(agrees(ops.decode_attention(q.copy_(given.q), *given[1:], **options), expected))

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == [True] * 60


@pytest.mark.gpu
def test_a_growing_cache_needs_no_lengths(cuda):
    q, k, v = (torch.randn(2, count, 4, 64, device=cuda, dtype=torch.float16) for count in (1, 300, 300))
    for length in (1, 17, 256, 300):
        by_head = (x.transpose(1, 2).double() for x in (q, k[:, :length], v[:, :length]))
        expected = torch.nn.functional.scaled_dot_product_attention(*by_head).transpose(1, 2)
        assert agrees(ops.decode_attention(q, k[:, :length], v[:, :length]), expected.cpu().numpy())


PROMPTS = [
    replace(SHAPES[0], queries=150, prefill=True),
    replace(SHAPES[1], queries=70, prefill=True),
    AttentionShape(4, 4, 256, 300, "bf16", "bf16", 300, io_type="bf16", strided=True, prefill=True),
]


@pytest.mark.parametrize(("queries", "is_prefill"), [(1, False), (31, False), (32, True), (65, True)])
def test_the_number_of_queries_decides_which_kernels_a_paged_call_takes(queries, is_prefill):
    given, options, _ = tensors(replace(PAGED, queries=queries, prefill=True), "cpu")
    assert attention.describe(given, **options, prefill=None)[0].prefill == is_prefill


@pytest.mark.gpu
@pytest.mark.parametrize("shape", PROMPTS, ids=str)
def test_the_prefill_op_agrees_eagerly_and_in_a_graph(cuda, shape):
    given, options, expected = tensors(shape, cuda)
    assert agrees(ops.prefill_attention(*given, **options), expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.prefill_attention(*given, **options)
    graph.replay()
    assert agrees(out, expected)
    with pytest.raises(AdvisorError, match="positive scale"):
        ops.prefill_attention(*given, scale=-1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_prompt_reads_each_of_vllms_layouts(cuda, layout):
    given, _, expected = tensors(replace(PAGED, queries=100, prefill=True), cuda)
    assert agrees(ops.paged_attention(given.q, *in_pages(given, layout), given.lengths), expected)
