"""Quantities as text."""


def format_bytes(count: float) -> str:
    return with_prefix(count, "B")


def with_prefix(value: float, unit: str) -> str:
    """Three significant digits and a decimal prefix, as in 11.2 GB."""
    for prefix in ("", "k", "M", "G", "T"):
        if abs(value) < 999.5:
            return f"{value:.3g} {prefix}{unit}"
        value /= 1000
    return f"{value:.3g} P{unit}"
