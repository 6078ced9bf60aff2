"""The compute buffer: a fit to the graph allocator (ggml/src/ggml-alloc.c), fragmentation included."""

from collections.abc import Collection

from gpu_advisor.kernels.sizes import round_up
from gpu_advisor.rules.llama_cpp.blocks import Block
from gpu_advisor.rules.llama_cpp.flags import BENCH, COMPLETION
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.model import Attention, Vision

_PIPELINE_COPIES = 4
_WARM_UP_PATCHES = 92 * 92
"""An encoder whose resolution follows the image is sized for 46 by 46 tokens, of four patches each."""


def buffer_bytes(server: Server, blocks: Collection[Block]) -> int:
    """For the device that runs these. The draft block has a graph of its own."""
    trunk = [block for block in blocks if not block.layer.drafts]
    drafting = [block for block in blocks if block.layer.drafts]
    return _graph_bytes(server, trunk) + (_graph_bytes(server, [*drafting, server.blocks.units[-1]]) if drafting else 0)


def _graph_bytes(server: Server, blocks: Collection[Block]) -> int:
    column = 4 * round_up(server.micro_batch, server.slots)  # one f32 for each token of a micro-batch
    activations, masks = column * server.model.width, mask_bytes(server, blocks)
    # Before the mask was made in f16 the graph cast it, and then used some of the first one's room again.
    cast = masks // 2 if server.flash and not server.traits.half_mask else 0
    inputs = _PIPELINE_COPIES * (masks + activations) if server.pipelined else masks
    kept = inputs if server.pipelined else 0

    def peak(block: Block) -> int:
        if block.is_output:
            return kept + 4 * server.model.vocabulary * _outputs(server) + activations
        body = max(column * _feed_forward_columns(server, block), _mixer_bytes(server, block, column))
        return inputs + body + cast - (0 if server.pipelined else min(cast, body // 2))

    return max(map(peak, blocks), default=0)


def _outputs(server: Server) -> int:
    """Only the server's code, which llama-cli shares, tells the library that few tokens need logits."""
    settings = server.settings
    every = not server.traits.few_outputs or settings.embeds or settings.program in (COMPLETION, BENCH)
    return server.micro_batch if every else min(server.micro_batch, server.slots * (1 + server.checked))


def mask_bytes(server: Server, blocks: Collection[Block]) -> int:
    """One mask for the full layers, and one for those with a window."""
    shapes = (block.layer.mixer for block in blocks)
    cells = {bool(shape.window): server.cells_of(shape) for shape in shapes if isinstance(shape, Attention)}
    return server.micro_batch * sum(cells.values()) * (2 if server.flash and server.traits.half_mask else 4)


def _feed_forward_columns(server: Server, block: Block) -> int:
    width, experts = server.model.width, block.layer.experts
    if not experts:
        return 3 * (block.layer.feed_forward + width)
    routed = experts.used * max(3 * experts.width, 2 * width)
    return 3 * width + max(routed, 3 * experts.shared_width, 3 * block.layer.feed_forward)


def _mixer_bytes(server: Server, block: Block, column: int) -> int:
    width, shape = server.model.width, block.layer.mixer
    if not isinstance(shape, Attention):
        return column * (2 * width + 5 * shape.channels) if shape else 0
    if shape.latent:
        columns = shape.heads * (shape.key_size + 2 * shape.value_size + shape.latent.key_size)
    else:
        columns = (5 if shape.gated else 2) * shape.heads * shape.key_size
    if shape.indexer:  # its scores, and the mask that is made of the best
        columns += 2 * server.stream_cells + 2 * shape.indexer.heads * shape.indexer.key_size
    if not server.flash:
        columns += server.cells_of(shape) * shape.heads + (0 if shape.latent else 2 * shape.kv_heads * shape.key_size)
    return column * (2 * width + columns) + (scratch_bytes(server, block) if server.traits.reserves_scratch else 0)


def scratch_bytes(server: Server, block: Block) -> int:
    """The CUDA and HIP prompt kernels read f16 only, so one layer's cache is converted."""
    shape = block.layer.mixer
    if not isinstance(shape, Attention) or not server.flash or server.backend == "vulkan":
        return 0
    halves = zip(server.cache_types(block), (shape.key_size, 0 if shape.latent else shape.value_size), strict=True)
    elements = shape.kv_heads * sum(size for kind, size in halves if kind != "f16")
    return 2 * server.cells_of(shape) * server.streams * elements


def projector_bytes(server: Server, vision: Vision) -> int:
    patches = vision.patches or _WARM_UP_PATCHES
    scores = 0 if server.flash and server.traits.projector_flash else patches * vision.heads
    return 4 * patches * (max(vision.feed_forward, scores) + 3 * vision.width)
