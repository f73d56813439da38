"""From the results of a `Ladder`'s states to the run's result and plots."""

import dataclasses
from typing import Any

from nnvmc.engine.ladder import Ladder
from nnvmc.errors import Warnings
from nnvmc.report import spectrum
from nnvmc.report.plots import save_joint_plot
from nnvmc.report.result import Result
from nnvmc.storage.history import read_history
from nnvmc.storage.roots import cached_levels


def conclude_states(
    ladder: Ladder, results: list[Result], transitions: dict[str, Any] | None, warnings: Warnings
) -> Result:
    """As an energy does, the transitions come from the longest evaluation of these parameters."""
    workdir, lasting = ladder.problem.workdir, warnings.lasting
    earlier = Result.read(workdir.result)
    if earlier and earlier.steps == results[0].steps and len(earlier.states or ()) == len(results):
        both = filter(None, [transitions, earlier.transitions])
        transitions = max(both, key=lambda x: x["size"], default=None)
        lasting = [*(earlier.run_warnings or ()), *lasting]
    else:
        workdir.retire_result()
    result = spectrum.of_states(results, transitions, cached_levels(workdir))
    result = dataclasses.replace(result, run_warnings=list(dict.fromkeys(lasting)))
    result = result.with_warnings([*lasting, *warnings.passing])
    histories = [read_history(ladder.folder(k).history) for k in range(len(results))]
    save_joint_plot(workdir.plot, histories, results, "states")
    spectrum.save_spectrum_plot(workdir.spectrum_plot, result)
    result.write(workdir.result)
    return result
