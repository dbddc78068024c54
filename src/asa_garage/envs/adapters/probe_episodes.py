"""Short random episodes, recorded so that two of them can be compared exactly."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.profile import EnvProfile
from asa_garage.envs.batch import RUNNING, decode_actions, sample_random_actions
from asa_garage.numerics.streams import make_generator


class StepRecord(NamedTuple):
    """The result of one step, with the flattened observation as bytes."""

    observation: bytes
    reward: float
    status: int


@contextmanager
def open_instances(profile: EnvProfile, count: int) -> Iterator[list[EnvInstance]]:
    """Create `count` temporary instances, and close them on exit."""
    instances = [EnvInstance(profile) for _ in range(count)]
    try:
        yield instances
    finally:
        for instance in instances:
            instance.close()


def sample_probe_actions(profile: EnvProfile, key: int, count: int) -> list[Any]:
    """Return `count` uniformly random native actions, determined by `key`."""
    space = profile.action_space
    return decode_actions(space, sample_random_actions(space, count, make_generator(key, "probe")))


def run_actions(instance: EnvInstance, actions: Sequence[Any]) -> list[StepRecord]:
    """Take native `actions` until the episode ends, and return a record of each step."""
    records = []
    for action in actions:
        reward, status = instance.step(action)
        records.append(StepRecord(instance.get_observation_bytes(), reward, status))
        if status:
            break
    instance.detach_observation()
    return records


def run_probe_episode(instance: EnvInstance, key: int, max_steps: int) -> list[StepRecord]:
    """Reset with `key`, and take up to `max_steps` random actions. Record 0 is the reset."""
    instance.reset(key)
    reset_record = StepRecord(instance.get_observation_bytes(), 0.0, RUNNING)
    actions = sample_probe_actions(instance.profile, key, max_steps)
    return [reset_record, *run_actions(instance, actions)]


def run_interleaved(
    first: EnvInstance, second: EnvInstance, actions: Sequence[Any]
) -> list[StepRecord] | None:
    """Take each action in `first` and then in `second`.

    Returns:
        The step records, or None if the instances diverge, as they do if they share a simulator.
    """
    records: list[StepRecord] = []
    for action in actions:
        records += run_actions(first, [action])
        if run_actions(second, [action]) != records[-1:]:
            return None
        if records[-1].status:
            break
    return records
