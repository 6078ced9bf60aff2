"""PyTorch's and FlashInfer's top-k, to time beside ours where they are installed.

Theirs is the easier task: from scores alone to positions in any order, with any choice among ties.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from gpu_advisor.kernels.attention.peers import UnsupportedError
from gpu_advisor.kernels.pytorch.timing import graph_arm
from gpu_advisor.kernels.timer import Arm
from gpu_advisor.kernels.topk.reference import Integers, scores_of

_CALLS = 50
TopK = Callable[[torch.Tensor, int], torch.Tensor]
"""Gives the positions."""


class Peer(NamedTuple):
    arm: Arm
    differences: int
    """Among the scores that it chose."""


def _flashinfer(algorithm: str, scores: torch.Tensor, k: int) -> torch.Tensor:
    import flashinfer

    with mock.patch.dict(os.environ, FLASHINFER_TOPK_ALGO=algorithm):
        return flashinfer.top_k(scores, k)[1]


def _flashinfer_clusters(scores: torch.Tensor, k: int) -> torch.Tensor:
    """`top_k` keeps it for Blackwell, though it runs on Hopper."""
    from flashinfer.topk import topk_clusters_exact

    return topk_clusters_exact(scores, k)[0]


def installed(sm: int) -> dict[str, TopK]:
    if not torch.cuda.is_available():
        return {}
    peers: dict[str, TopK] = {"torch.topk": lambda scores, k: torch.topk(scores, k, sorted=False).indices}
    if sm and find_spec("flashinfer"):
        peers["FlashInfer, radix"] = functools.partial(_flashinfer, "default")
        if sm >= 90:
            peers["FlashInfer, CUB"] = functools.partial(_flashinfer, "cub")
            peers["FlashInfer, clusters"] = _flashinfer_clusters
    return peers


@contextlib.contextmanager
def contender(top_k: TopK, ordinal: int, pairs: Integers, k: int) -> Iterator[Peer]:
    torch.cuda.set_device(ordinal)
    scores, k = scores_of(pairs), min(k, pairs.shape[1])
    call = functools.partial(top_k, torch.from_numpy(scores).cuda(), k)
    try:
        positions = call().cpu().numpy()
    except (RuntimeError, ImportError, AttributeError) as error:  # an older release lacks it, or it does not build
        raise UnsupportedError(str(error).partition("\n")[0]) from error
    found = np.take_along_axis(scores, positions.clip(0, scores.shape[1] - 1), 1)
    with graph_arm([call] * _CALLS) as arm:
        yield Peer(arm, int(np.count_nonzero(np.sort(found) != np.sort(scores)[:, -k:])))
