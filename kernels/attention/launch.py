"""A call as data: the kernels that it queues, for each of the callers that must queue them."""

from typing import NamedTuple

SPLIT_PARAMETERS = {
    **dict.fromkeys(["q", "k", "v", "lengths", "pages", "mask", "workspace"], "Q"),
    **dict.fromkeys(["k_outer", "k_token", "k_head", "v_outer", "v_token", "v_head"], "Q"),
    **dict.fromkeys(["q_outer", "q_query", "q_head", "page_stride", "mask_stride", "every_length"], "i"),
    **dict.fromkeys(["scale", "soft_cap"], "f"),
}


class Launch(NamedTuple):
    name: str
    source: str
    parameters: dict[str, str]
    """In order, each with its letter as `struct` spells it."""
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int = 0
    unit_bytes: int = 0
    """Of shared memory, to set aside on each compute unit."""


class Launches(NamedTuple):
    each: list[Launch]
    workspace_bytes: int
    counts: dict[str, int]
    """The arguments that the shape and the configuration settle."""

    @property
    def split(self) -> Launch:
        """The one that attends, between any survey and any merge."""
        return next(launch for launch in self.each if launch.name.endswith("_split"))
