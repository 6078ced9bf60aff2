"""A profile for the terminal."""

from gpu_advisor.kernels.attention.tuning import Tuning
from gpu_advisor.kernels.leapquant.measurement import Drift, Measurement
from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.probes.profile import Device, Figure, Profile, Rate, Release
from gpu_advisor.rules.leapquant import NOT_ACCURACY
from gpu_advisor.writers.terminal import paragraph, table

RATES: dict[Rate, tuple[str, float, str]] = {
    "fp32": ("fp32", 1e12, "TOP/s"),
    "fp16": ("packed fp16", 1e12, "TOP/s"),
    "dp4a": ("dp4a", 1e12, "TOP/s"),
    "dp4a_emulated": ("dp4a, emulated", 1e12, "TOP/s"),
    "matrix": ("matrix, f16", 1e12, "TOP/s"),
    "read": ("memory read", 1e9, "GB/s"),
    "to_device": ("host to card", 1e9, "GB/s"),
    "to_host": ("card to host", 1e9, "GB/s"),
    "launch": ("launch", 1e-6, "us"),
}


def profile_text(profile: Profile) -> str:
    sections = [_device(number, device) for number, device in enumerate(profile.devices)]
    host = profile.host
    rows = [_row("memory read", host.read, 1e9, "GB/s")] if host.read else []
    for link in profile.links:
        name = f"GPU {link.source} to {link.target}, {'direct' if link.direct else 'through the host'}"
        rows.append(_row(name, link.bandwidth, 1e9, "GB/s"))
    title = f"Host: {show_bytes(host.total_bytes)}, of which {show_bytes(host.free_bytes)} is free ({host.basis})"
    title += ", under a control group's limit" if host.confined else ""
    sections += [
        [title, *(table(rows, "<><<") if rows else [])],
        [paragraph(text, "note: ") for text in profile.problems],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _row(name: str, figure: Figure, unit: float, label: str) -> list[str]:
    basis = figure.basis + ("" if figure.spread is None else f", spread {figure.spread:.1%}")
    value = figure.value / unit
    return [
        name,
        f"{value:,.{2 if value < 10 else 1}f}",
        label,
        basis + (f", not believed: {figure.doubt}" if figure.doubt else ""),
    ]


def _device(number: int, device: Device) -> list[str]:
    gpu = device.gpu
    title = (
        f"GPU {number}: {gpu.name} ({', '.join(filter(None, [gpu.arch, gpu.backend, f'{gpu.compute_units} units']))})"
    )
    rows = [
        _row(name, device.rates[rate], unit, label)
        for rate, (name, unit, label) in RATES.items()
        if rate in device.rates
    ]
    rows += [_row("a context", device.context, MIB, "MiB")] if device.context else []
    lines = [paragraph(title), *(table(rows, "<><<") if rows else []), paragraph(_memory(device), "  ")]
    lines += [paragraph(_release(device.release), "  ")] if device.release else []
    lines += [line for tuning in device.tunings for line in _tuning(tuning, device.tuning_doubt)]
    return lines + [line for found in device.measurements for line in _measurement(found, device.tuning_doubt)]


def _memory(device: Device) -> str:
    vram, books = device.vram, device.accounting
    text = f"Memory: {_mib(vram.total_bytes)}, of which a new process can have {_mib(vram.free_bytes)} ({vram.basis})."
    if vram.reserved_bytes:
        text += f" The driver keeps {_mib(vram.reserved_bytes)}."
    for holder in vram.holders:
        text += f" {holder.name} holds {_mib(holder.bytes) if holder.bytes else 'some'}."
    if not books:
        return text
    figures = {"driver": books.driver_free_bytes, "runtime": books.runtime_free_bytes}
    truth = books.allocatable_bytes or figures.get(books.trusted or "")
    if books.allocatable_bytes:
        text += f" With a context open, {_mib(books.allocatable_bytes)} could be allocated."
    else:
        text += f" The fill test was skipped: {books.fill_skipped}."
    for who, free in figures.items():
        if free is not None and truth is not None:
            advice = ", and is the one to trust" if who == books.trusted else ""
            text += f" The {who}'s figure is {_mib(free)} ({(free - truth) / MIB:+,.0f}){advice}."
    return text


def _release(found: Release) -> str:
    if found.returns == "unsupported":
        return "Release: the driver has no virtual-memory calls, so a pool cannot shrink in place."
    text = f"Release: of {show_bytes(found.released_bytes)} that a pool let go, "
    if found.returns == "after-rebind":
        text += f"{show_bytes(found.unaided_bytes)} came back. With its addresses freed too, "
    text += f"{'only ' * (found.returns == 'never')}{show_bytes(found.returned_bytes)} came back"
    if found.seconds and found.granularity_bytes:
        text += f" in {found.seconds * 1e3:,.1f} ms, and it comes in steps of {show_bytes(found.granularity_bytes)}"
    return text + (f" (not believed: {found.doubt})." if found.doubt else " (measured).")


def _mib(count: int) -> str:
    return f"{count / MIB:,.0f} MiB"


def _tuning(tuning: Tuning, doubt: str | None) -> list[str]:
    best = tuning.best
    gain = f"{best.config.splits} splits are {tuning.gain:.1f}x as fast as none"
    title = f"Split-K for {tuning.shape}: {gain if best.config.splits > 1 else 'splitting gains nothing'}"
    title += f" (not believed: {doubt})" if doubt else f" (measured, {best.config.variant} kernel)"
    times = ", ".join(f"{trial.config.splits}: {trial.seconds * 1e6:,.1f}" for trial in tuning.splits)
    spread = max(trial.spread for trial in tuning.splits)
    return [paragraph(title, "  "), paragraph(f"us by splits, spread up to {spread:.1%}: {times}", "    ")]


def _measurement(found: Measurement, doubt: str | None) -> list[str]:
    shape = found.shape
    title = f"LeapQuant for {shape.heads}/{shape.key_heads} heads, {shape.batch} x {shape.tokens} tokens, "
    title += f"folds included ({f'not believed: {doubt}' if doubt else 'measured'})"
    rows = [
        ["window", "us a layer", "spread", "gain", "drift", "with slow gates"],
        ["f32", f"{found.exact_seconds * 1e6:,.1f}", "", "", "", ""],
    ]
    for trial in found.windows:
        pace = [f"{trial.seconds * 1e6:,.1f}", f"{trial.spread:.1%}", f"{found.exact_seconds / trial.seconds:.2f}x"]
        rows.append([str(trial.window), *pace, _drift(trial.drift), _drift(trial.slow_drift)])
    steps = max((trial.drift.steps for trial in found.windows), default=0)
    note = f"Distances from f32 are the output's and the state's, after {steps:,} steps: {NOT_ACCURACY}."
    return [paragraph(title, "  "), *table(rows, ">" * 6), paragraph(note, "  ")]


def _drift(drift: Drift) -> str:
    return f"{drift.output:.2%}, {drift.state:.2%}"
