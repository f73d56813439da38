"""Several states' results as one: their table, and a plot of their levels and their spectrum."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnvmc.chemistry.roots import DEGENERATE
from nnvmc.estimates.diagnostics import check_overlap
from nnvmc.report.figures import new_figure, open_panels, save_figure
from nnvmc.report.result import Result
from nnvmc.systems.units import PER_HARTREE

_EV = PER_HARTREE["eV"]
_OF_THE_RUN = "versions", "xla_flags", "device", "evaluations", "run_warnings", "changes"
_UNCERTAIN_ORDER = 0.3 / _EV  # CASSCF often has states this close the wrong way round
_UNMEASURED = "Its overlaps with the others are not measured. Run `nnvmc evaluate`."
_LINE_WIDTH = 0.1  # eV


def of_states(
    members: Sequence[Result], transitions: Mapping[str, Any] | None, levels: np.ndarray | None
) -> Result:
    """The lowest state's, with all of them in `states`, and the verdict of the worst.

    `members` are in the order of their training, as are `transitions`. `levels` are CASSCF's.
    """
    order = np.argsort([x.energy for x in members], kind="stable").tolist()
    lowest, warnings, states = members[order[0]], list(_of_levels(levels, len(members))), []
    for place, k in enumerate(order):
        own, more = members[k], {}
        if transitions:
            sizes = np.abs(transitions["overlaps"][k]) * (np.arange(len(members)) != k)
            lower = max(order[:place], key=sizes.__getitem__, default=k)
            more = {"overlap": float(sizes[lower])}
            error = transitions["overlaps_error"][k][lower]
            for text in check_overlap(order.index(lower), sizes[lower], error):
                own = dataclasses.replace(own, converged=False, advice=own.advice or text)
                own = own.with_warnings([text])
        elif own.converged:
            own = dataclasses.replace(own, converged=False, advice=_UNMEASURED)
        if place:
            more |= _excitation(lowest, own, transitions, order[0], k)
        fields = {key: x for key, x in own.as_dict().items() if key not in _OF_THE_RUN}
        states.append(fields | more | {"folder": f"states/{k}"})
        warnings += [f"State {place}: {text}" for text in own.warnings]
    worst = max(
        range(len(states)), key=lambda i: (not states[i]["converged"], states[i]["remaining"])
    )
    advice = states[worst].get("advice")
    return dataclasses.replace(
        lowest,
        converged=states[worst]["converged"],
        remaining=float(np.max([x["remaining"] for x in states])),
        advice=advice and f"State {worst}: {advice}",
        warnings=warnings,
        evaluations=[],
        states=states,
        transitions=dict(transitions) if transitions else None,
    )


def _excitation(
    lowest: Result, own: Result, transitions: Mapping[str, Any] | None, i: int, j: int
) -> dict[str, Any]:
    gap, gap_error = own.energy - lowest.energy, math.hypot(own.error, lowest.error)
    fields: dict[str, Any] = {"excitation_ev": _EV * gap, "excitation_ev_error": _EV * gap_error}
    if not transitions:
        return fields
    dipole, dipole_error, square, square_error = (
        transitions[name + end][i][j] for name in ("dipoles", "squares") for end in ("", "_error")
    )
    # Noise adds to a square, and has a spread of its own where the dipole is zero.
    variances = np.square(dipole_error)
    square_error = math.hypot(square_error, math.sqrt(2 * np.sum(variances**2)))
    square = max(square - float(variances.sum()), 0.0)
    return fields | {
        "transition_dipole": dipole,
        "transition_dipole_error": dipole_error,
        "oscillator_strength": 2 / 3 * gap * square,
        "oscillator_strength_error": 2 / 3 * math.hypot(gap * square_error, square * gap_error),
    }


def _of_levels(levels: np.ndarray | None, count: int) -> Iterator[str]:
    if levels is None or len(levels) <= count:
        return
    is_alike = np.abs(levels - levels[count - 1]) < DEGENERATE
    if missing := int(is_alike[count:].sum()):
        yield (
            f"The last level has {is_alike.sum()} degenerate states, and this run lacks {missing}. "
            f"The whole level's oscillator strength is {is_alike.sum()} times one state's."
        )
    elif (gap := levels[count] - levels[count - 1]) < _UNCERTAIN_ORDER:
        yield (
            f"CASSCF has one more state {_EV * gap:.2f} eV above the last, and the true order may "
            "be the reverse. Raise system.states to be sure of the lowest."
        )


def save_spectrum_plot(path: Path, result: Result) -> None:
    states = (result.states or [])[1:]
    gaps, gap_errors, strengths, errors = (
        np.array([x.get(name + end) for x in states], float)
        for name in ("excitation_ev", "oscillator_strength")
        for end in ("", "_error")
    )
    figure = new_figure(10, 4.2)
    levels, spectrum = open_panels(figure, (1, 2))[0]
    places = np.arange(len(states) + 1)
    colours = ["C0" if x["converged"] else "C3" for x in result.states or []]
    levels.hlines([0, *gaps], places - 0.4, places + 0.4, colours, linewidth=2.5)
    levels.errorbar(places[1:], gaps, gap_errors, fmt="none", color="black", capsize=3)
    for place, gap in zip(places[1:], gaps, strict=True):
        levels.annotate(
            f"{gap:.2f}", (place, gap), (0, -13), textcoords="offset points", ha="center"
        )
    label = "state" + " (red: not converged)" * (not result.converged)
    levels.set(xticks=places, xlabel=label, ylabel="energy above the lowest state (eV)")

    if np.isfinite(gaps + strengths).all():
        x = np.linspace(max(gaps.min() - 1, 0), gaps.max() + 1, 1000)
        line = np.exp(-0.5 * ((x[:, None] - gaps) / _LINE_WIDTH) ** 2) @ strengths
        spectrum.fill_between(x, line, alpha=0.2, label=f"summed, each {_LINE_WIDTH} eV wide")
        spectrum.vlines(gaps, 0, strengths)
        spectrum.errorbar(gaps, strengths, errors, gap_errors, "o", capsize=3, label="each state")
        spectrum.legend(fontsize="small")
    spectrum.set(xlabel="excitation energy (eV)", ylabel="oscillator strength")
    figure.suptitle(f"{result.name}, {len(places)} states: {result.verdict}")
    save_figure(path, figure)
