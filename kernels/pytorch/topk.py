"""The candidate merge on a tensor: its sizes become a shape and a launch."""

import torch
from torch import Tensor

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.pytorch.calls import Call, card_at, require
from gpu_advisor.kernels.topk.shape import KERNEL, TopKShape, chosen, source


def describe(pairs: Tensor, k: int) -> TopKShape:
    """That of one row, where there is none."""
    is_pairs = pairs.dim() == 3 and pairs.shape[2] == 2 and pairs.dtype == torch.float32 and pairs.is_contiguous()
    require(is_pairs, "pairs must be contiguous float32 [row, candidate, 2]: a score, then the bits of an int32 id")
    return TopKShape(max(1, pairs.shape[0]), pairs.shape[1], k)


def prepare(pairs: Tensor, k: int) -> Call:
    shape, rows, index = describe(pairs, k), pairs.shape[0], pairs.get_device()
    with torch.cuda.device(index):
        runtime, current_device, current_stream, _, empty = card_at(index)
        config = chosen(shape, runtime.gpu)
        kernel = runtime.kernel(source(config), KERNEL)
    launch = runtime.launcher(kernel, config.grid(shape), config.threads, "QQii", overlap=True)

    def call(pairs: Tensor) -> Tensor:
        if current_device() != index:
            with torch.cuda.device(index):
                return call(pairs)
        if (address := pairs.data_ptr()) & 7:
            raise AdvisorError("pairs must start on an 8-byte boundary")
        out = empty((rows, k), (k, 1), torch.int32)
        if rows:
            launch(current_stream(index), address, out.data_ptr(), shape.width, k)
        return out

    return call
