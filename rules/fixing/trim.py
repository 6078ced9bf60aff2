"""Gives back to the user every setting that a fit does not need."""

from collections.abc import Callable

from gpu_advisor.rules.fixing.graft import Grafter, Values
from gpu_advisor.rules.knobs import VISIBILITY, Knob

_SMALLER_SHARES = (0.02, 0.05)


def trimmed(grafter: Grafter, values: Values, will_do: Callable[[Values], bool]) -> Values:
    order = (*VISIBILITY, *grafter.engine.knobs.sizing)
    values = _fewest(order, values, will_do)
    if (share := next((knob for knob in values if knob.role == "share"), None)) and len(values) > 1:
        # A candidate's share is the largest that is safe, which leaves no room for the user's other settings.
        smaller = ({**values, share: f"{float(values[share] or 1) - less:.2f}"} for less in _SMALLER_SHARES)
        values = min([values, *(_fewest(order, each, will_do) for each in smaller if will_do(each))], key=len)
    for knob in [knob for knob in order if knob in values and knob.usual]:
        values = _eased(grafter, knob, values, will_do)
    return grafter.possible(values)


def _fewest(order: tuple[Knob, ...], values: Values, will_do: Callable[[Values], bool]) -> Values:
    """Some settings hold only together, so each is also tried with its neighbour. K and V keep one type."""
    count = None
    while count != len(values):
        count, cache = len(values), {knob for knob in values if knob.role == "cache"}
        units = [cache if knob in cache else {knob} for knob in order if knob in values]
        for unit in (*units, *map(set.union, units, units[1:])):
            rest = {knob: value for knob, value in values.items() if knob not in unit}
            values = rest if len(rest) < len(values) and will_do(rest) else values
    return values


def _eased(grafter: Grafter, knob: Knob, values: Values, will_do: Callable[[Values], bool]) -> Values:
    """A candidate has no more sequences or batch than the workload needs. The user gets as many as fit."""
    old, new = str(grafter.settings.value(knob.target, knob.name)), str(values[knob])
    most, least = int(old) if old.isdecimal() else knob.usual, int(new) if new.isdecimal() else 2**62
    more = ({**values, knob: str(2**power)} for power in reversed(range(most.bit_length())) if least < 2**power)
    return next(filter(will_do, more), values)
