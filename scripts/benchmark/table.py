"""Figures as the rows of a Markdown table."""

from collections.abc import Iterable

Row = dict[str, str]


def duration(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.{0 if seconds >= 0.01 else 2}f} ms"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f} MB"


def print_table(rows: Iterable[Row]) -> None:
    """Each row as soon as it is measured."""
    for number, row in enumerate(rows):
        if not number:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)
