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


def format_millihartree(energy: float) -> str:
    """An energy in Ha, to two significant digits."""
    rounded = float(f"{1e3 * energy:.2g}")
    return f"{rounded:,.0f} mHa" if 10 <= rounded < 1e9 else f"{rounded:g} mHa"


def format_duration(seconds: float) -> str:
    """To the digits that a forecast has."""
    for size, unit in (86_400, "days"), (3600, "hours"), (60, "minutes"):
        if seconds >= 1.5 * size:
            return f"{float(f'{seconds / size:.2g}'):,.0f} {unit}"
    return f"{max(10, round(seconds, -1)):.0f} s"
