"""Number formatting that keeps the significant digits of small values."""

import re

_MIN_FIXED_POINT_MAGNITUDE = 0.01


def choose_number_format(format_spec: str, *values: float) -> str:
    """Return `format_spec`, or three significant digits if it would round all `values` to about 0.

    Args:
        format_spec: A format specification, such as "+.2f". Only a fixed-point one is changed.
        *values: The numbers that will share the format. NaNs are ignored.
    """
    max_magnitude = max((abs(value) for value in values if value == value), default=0)
    if 0 < max_magnitude < _MIN_FIXED_POINT_MAGNITUDE:
        return re.sub(r"\.[1-9]f$", ".3g", format_spec)
    return format_spec


def format_number(value: float, format_spec: str) -> str:
    """Format `value` with `format_spec`, or with three significant digits if it is near 0."""
    return format(value, choose_number_format(format_spec, value))
