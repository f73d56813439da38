"""What a run on several states refuses, and when a stored run can take further states."""

from collections.abc import Sequence

from nnvmc.config.schema import Settings
from nnvmc.errors import InputError
from nnvmc.storage.checkpoint import Header


def joined(settings: Settings, header: Header) -> Sequence[int]:
    """The step after which each state is added, once the run in `header` goes on."""
    count, done, train = settings.system.states, header.training_steps, settings.train
    if count < header.n_states:
        raise InputError(
            f"{settings.run.workdir} holds {header.n_states} states, and none can be taken away. "
            "Leave system.states unset to go on, or choose another workdir."
        )
    is_spent = done >= train.steps > 0 or header.minutes >= (train.minutes or float("inf"))
    if count > header.n_states and is_spent:
        raise InputError(
            f"The run has spent its train.steps or its minutes, after {done} steps, so a further "
            "state would not be trained. Raise them: they count the whole run."
        )
    return [*(header.joined or [0]), *[done] * (count - header.n_states)] if count > 1 else ()


def check_one_state(settings: Settings, subject: str) -> None:
    if settings.system.states > 1:
        raise InputError(f"{subject} takes one state. Unset system.states.")
