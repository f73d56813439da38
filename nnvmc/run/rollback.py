"""Going back to before a training turned unstable, and on from there at half the pace."""

import logging

from nnvmc.engine.ensemble import Ensemble
from nnvmc.run import resume
from nnvmc.run.journal import Journal
from nnvmc.run.start import first
from nnvmc.types import State

_log = logging.getLogger(__name__)


def roll_back(ensemble: Ensemble, journal: Journal, calm_step: int) -> State:
    """The state to go on from. Every process must call this."""
    checkpoint = journal.rewind(calm_step)
    start, header = first.stored(ensemble, checkpoint), journal.header
    _log.info(
        "The training turned unstable after step %d. It goes back to step %d, at 1/%d of its pace.",
        *(calm_step, header.step, 2**header.rollbacks),
    )
    state = ensemble.training_state(start.params, start.walkers, header.step)
    state = resume.continued(ensemble, header, checkpoint, state)
    journal.save("train", header.step, state, wait=True)
    journal.start_history()
    return state
