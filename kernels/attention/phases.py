"""What is asked of decode and prefill alike, and answered by the one that a shape is of."""

from collections.abc import Iterable, Mapping, Sequence

from gpu_advisor.kernels.attention.decode import config as decode
from gpu_advisor.kernels.attention.decode import space as decode_space
from gpu_advisor.kernels.attention.launch import Launches
from gpu_advisor.kernels.attention.prefill import config as prefill
from gpu_advisor.kernels.attention.prefill import space as prefill_space
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.gpu import Gpu

Config = decode.DecodeConfig | prefill.PrefillConfig


def candidates(shape: AttentionShape, gpu: Gpu) -> Sequence[Config]:
    return prefill_space.candidates(shape, gpu) if shape.prefill else decode_space.candidates(shape, gpu)


def untuned(shape: AttentionShape, gpu: Gpu, rates: Mapping[str, float]) -> Config:
    return prefill_space.candidates(shape, gpu)[0] if shape.prefill else decode_space.untuned(shape, gpu, rates)


def ragged_splits(shape: AttentionShape, config: Config, gpu: Gpu) -> int:
    """For a caller whose sequences may be of any lengths up to the shape's."""
    if isinstance(config, prefill.PrefillConfig):
        return prefill_space.filling_splits(shape, config, gpu)
    return decode_space.ragged_splits(shape, config, gpu)


def split_factors(shape: AttentionShape, config: Config) -> list[int]:
    if isinstance(config, prefill.PrefillConfig):
        return prefill_space.split_factors(shape, config)
    return decode_space.split_factors(shape, config)


def launches(shape: AttentionShape, config: Config, mask_stride: int | None = None) -> Launches:
    """The mask's stride defaults to the least that the shape's length allows."""
    if isinstance(config, prefill.PrefillConfig):
        return prefill.launches(shape, config, mask_stride)
    return decode.launches(shape, config)


def source(shape: AttentionShape, config: Config) -> str:
    """Every kernel of a call in one text."""
    return prefill.source(shape, config) if isinstance(config, prefill.PrefillConfig) else decode.source(shape, config)


def sources(shape: AttentionShape, configs: Iterable[Config]) -> set[str]:
    return {launch.source for config in configs for launch in launches(shape, config).each}


def tolerance(shape: AttentionShape, config: Config) -> float:
    """Of a row of the output: four roundings to f16, or as many again where the dot product is summed in it."""
    if "bf16" in (shape.k_type, shape.v_type, shape.io_type):  # three bits fewer
        return 1.6e-2
    return 4e-3 if config.variant == "packed-fp16" else 2e-3
