"""Measure the properties of an external environment on temporary instances.

The results never change an episode. They determine what is stored, and how states are replayed.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from types import GeneratorType
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError, UserCodeError
from asa_garage.envs.adapters.change_tracking import (
    AttributeInfo,
    ChangeTracker,
    TrackingRules,
    find_serializable_classes,
)
from asa_garage.envs.adapters.conversion import get_env_name
from asa_garage.envs.adapters.copy_factory import CopyFactory
from asa_garage.envs.adapters.episode_bounds import probe_time_limits
from asa_garage.envs.adapters.exclusive import close_exclusive_pools
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.introspection import find_layers, resolve_path
from asa_garage.envs.adapters.observations import (
    apply_origin,
    estimate_origin,
    get_numeric_subspace,
)
from asa_garage.envs.adapters.probe_episodes import (
    open_instances,
    run_actions,
    run_interleaved,
    run_probe_episode,
    sample_probe_actions,
)
from asa_garage.envs.adapters.profile import SUCCESS_KEYS, EnvProfile
from asa_garage.envs.adapters.randomness import (
    find_generator_paths,
    get_global_rng_state,
    redirect_global_rngs,
)
from asa_garage.envs.adapters.snapshots import SnapshotLayout
from asa_garage.envs.adapters.text import find_omitted_texts, wrap_text_members
from asa_garage.envs.adapters.wrapper_state import find_stateful_wrappers
from asa_garage.envs.batch import EnumeratedActionSpace
from asa_garage.envs.success import SuccessEvidence
from asa_garage.numerics.dependencies import Dependencies, is_user_file

_PROBE_STEPS, _FIRST_EPISODE_STEPS = 20, 50
#: An attribute that each reset overwrites is not stored if it is larger than this.
_MAX_EPISODIC_ATTRIBUTE_BYTES = 2**10
#: The resets that are compared to find whether a text, such as a mission, varies.
_TEXT_PROBE_RESETS = 32
#: The key of the reset that precedes loading stored changes into a new instance.
WARM_UP_KEY = 0


def probe_env(profile: EnvProfile, unused_env: Any = None) -> None:
    """Validate an environment's spaces, and set the measured fields of `profile`.

    Emits a `TaskWarning` for state that cannot be copied or stored.

    Args:
        profile: The profile to update. The probes add to its `steps_taken`.
        unused_env: A result of `profile.make_env()` to consume, which saves one call.

    Raises:
        AsaError: If a space is unsupported, or an observation or reward is invalid.
        UserCodeError: If the environment raises.
    """
    with ExitStack() as stack:
        first, second = _open_first_instances(profile, unused_env, stack)
        profile.name = f"Environment {get_env_name(first.env)}"
        close_exclusive_pools(profile.name)
        _read_spaces(profile, first.env)
        classes = {type(layer).__name__: type(layer) for layer in find_layers(first.env)}
        # These cover class attributes and global variables, which no instance's state includes.
        digests_before = Dependencies(classes, is_user_file).digests
        _probe_first_episode(first)
        profile.is_exclusive = second is None or not _can_reset(second)
    if isinstance(profile.factory, CopyFactory) and profile.factory.rebuilt_attributes:
        profile.warn(
            f"{profile.name} was provided as one instance, and its copies rebuild "
            f"{', '.join(profile.factory.rebuilt_attributes)}. If you changed those attributes, "
            "pass a function that creates and changes a new instance on each call."
        )
    unstored_paths = _probe_one_instance(profile) if profile.is_exclusive else _probe_pairs(profile)
    profile.guards_steps = profile.writes_files
    digests_after = Dependencies(classes, is_user_file).digests
    unstored_paths += [
        path for path, digest in digests_before.items() if digests_after.get(path) != digest
    ]
    warn_about_unstored_state(profile, unstored_paths)


def warn_about_unstored_state(profile: EnvProfile, paths: list[str]) -> None:
    """Warn that the attributes at the dotted `paths`, if any, cannot be stored with a run."""
    if names := sorted({path.rpartition(".")[2] for path in paths}):
        profile.has_unstored_state = True
        profile.warn(
            f"{profile.name} has state that cannot be stored with a run ({', '.join(names)}), so "
            "resuming and evaluating will not be exact. Keep such state in instance attributes, as "
            "numbers, arrays and containers, and draw from `self.np_random`."
        )


def _open_first_instances(
    profile: EnvProfile, unused_env: Any, stack: ExitStack
) -> tuple[EnvInstance, EnvInstance | None]:
    """Return two instances that `stack` closes. The second is None if it cannot be created."""
    first_env = profile.make_env() if unused_env is None else unused_env
    try:
        second_env = profile.make_env()
    except UserCodeError:  # If the first instance is not the cause, the next call raises too.
        return stack.enter_context(closing(EnvInstance(profile, first_env))), None
    if first_env is not None and _unwrap_env(first_env) is _unwrap_env(second_env):
        profile.factory = CopyFactory(first_env)  # The factory always returns the same instance.
        first_env, second_env = profile.make_env(), profile.make_env()
    first = stack.enter_context(closing(EnvInstance(profile, first_env)))
    return first, stack.enter_context(closing(EnvInstance(profile, second_env)))


def _can_reset(instance: EnvInstance) -> bool:
    """Return whether `instance` resets while another is open. It may connect only at a reset."""
    try:
        with redirect_global_rngs(np.random.default_rng(0)):
            instance.reset(0)
    except UserCodeError:
        with suppress(UserCodeError):  # It may have nothing to close.
            instance.close()
        return False
    return True


def _probe_pairs(profile: EnvProfile) -> list[str]:
    """Compare pairs of instances, and return the paths of the state that cannot be stored."""
    with open_instances(profile, 2) as (used, new):
        unstored_paths = _probe_carried_state(used, new)
        probe_time_limits(used)
    with open_instances(profile, 2) as (used, new):
        _probe_replay(used, new)
    if not _probe_state_round_trip(profile):
        unstored_paths.append("a new instance with the stored attributes gave other episodes")
    return unstored_paths


def _probe_one_instance(profile: EnvProfile) -> list[str]:
    """Like `_probe_pairs`, for an environment of which only one instance can be open."""
    profile.shares_state = True
    with open_instances(profile, 1) as (instance,):
        unstored_paths = _probe_carried_state(instance, instance)
        probe_time_limits(instance)
        first, second = (run_probe_episode(instance, 5, _PROBE_STEPS) for _ in range(2))
    profile.is_replayable = first == second
    return unstored_paths


def _unwrap_env(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _read_spaces(profile: EnvProfile, env: Any) -> None:
    observation_space, action_space = env.observation_space, env.action_space
    if isinstance(action_space, spaces.MultiDiscrete | spaces.MultiBinary):
        action_space = EnumeratedActionSpace(action_space)
    if not isinstance(action_space, spaces.Discrete | spaces.Box):
        raise AsaError(
            f"{profile.name} has a {type(action_space).__name__} action space. Convert it to "
            "Discrete, MultiDiscrete, MultiBinary or Box with a gymnasium.ActionWrapper."
        )
    if profile.observe_text:
        observation_space = wrap_text_members(observation_space, [])
    if get_numeric_subspace(observation_space) is None:
        raise AsaError(
            f"{profile.name} has a {type(observation_space).__name__} observation space with no "
            "fixed-size numeric member. Convert it to a Box with a gymnasium.ObservationWrapper."
        )
    profile.observation_space, profile.action_space = observation_space, action_space


def _probe_first_episode(instance: EnvInstance) -> None:
    """Run one episode to find the generators, the success keys and the observation origin."""
    profile, env = instance.profile, instance.env
    with redirect_global_rngs(np.random.default_rng(0)):
        initial_rng_state = get_global_rng_state()
        instance.reset(0)
        profile.generator_paths = find_generator_paths(env)
        if not instance.info.keys().isdisjoint(SUCCESS_KEYS):
            profile.success_evidence |= SuccessEvidence.DECLARED
        generators = {path: resolve_path(env, path) for path in profile.generator_paths}
        # This second reset seeds the generators, so the cost and results of probing are repeatable.
        run_probe_episode(instance, 0, max_steps=0)
        replaced_paths = [
            path for path in generators if resolve_path(env, path) is not generators[path]
        ]
        observations = [instance.observation]
        for action in sample_probe_actions(profile, 0, _FIRST_EPISODE_STEPS):
            (record,) = run_actions(instance, [action])
            observations.append(instance.observation)
            if record.status:
                break
        profile.uses_global_rngs = get_global_rng_state() != initial_rng_state
    if not instance.info.keys().isdisjoint(SUCCESS_KEYS):
        profile.success_evidence |= SuccessEvidence.DECLARED
    if profile.observe_text:
        _probe_texts(instance, observations)
    paths = profile.generator_paths = find_generator_paths(env)
    if profile.uses_global_rngs:  # Later instances are wrapped in `PrivateGlobals`.
        profile.generator_paths = [("stream",), *(("env", *path) for path in paths)]
    else:
        profile.replaced_generator_paths = replaced_paths
    space = profile.observation_space
    profile.observation_space = apply_origin(space, estimate_origin(space, observations))


def _probe_texts(instance: EnvInstance, observations: list[Any]) -> None:
    """Encode each text that varies within `observations` or across resets, which cost no steps."""
    profile, samples = instance.profile, list(observations)
    if not find_omitted_texts(profile.observation_space, samples[0]):
        return
    with redirect_global_rngs(np.random.default_rng(0)):
        for key in range(1, _TEXT_PROBE_RESETS + 1):
            instance.reset(key)
            samples.append(instance.observation)
    profile.observation_space = wrap_text_members(profile.observation_space, samples)
    profile.constant_texts = find_omitted_texts(profile.observation_space, samples[0])


def _probe_carried_state(used: EnvInstance, new: EnvInstance) -> list[str]:
    """Set `carries_state` and `tracking_rules`, by comparing instances with different histories.

    Returns:
        The paths of attributes that persist across a reset and cannot be serialized.
    """
    profile, rules = used.profile, TrackingRules()
    used_tracker, new_tracker = ChangeTracker(used.env, rules), ChangeTracker(new.env, rules)
    new.reset(WARM_UP_KEY)
    first_reset_paths = set(new_tracker.find_changed_attributes())
    rules.class_names = set(find_serializable_classes(new.env))
    run_probe_episode(new, 1, 3)
    if new is used:  # It is compared with its own earlier state.
        new.reset(5)
        new_attributes = new_tracker.inspect_attributes()
    for key in (2, 3):
        run_probe_episode(used, key, _PROBE_STEPS)
        used.reset(key)
    used.reset(5)
    if new is not used:
        new.reset(5)
        new_attributes = new_tracker.inspect_attributes()
    used_attributes = used_tracker.inspect_attributes()
    changed = {*used_tracker.find_changed_attributes(), *new_tracker.find_changed_attributes()}
    carried = {
        path
        for path in changed
        if _are_different(used_attributes.get(path), new_attributes.get(path))
    }
    python_generators = [
        path for path, info in used_attributes.items() if isinstance(info.value, GeneratorType)
    ]
    large_episodic = {
        path
        for path in changed - carried
        if used_attributes[path].byte_count > _MAX_EPISODIC_ATTRIBUTE_BYTES
    }
    profile.carries_state = bool(carried)
    unserializable = set(used_tracker.serialize_changes()[1])
    rules.first_reset_paths = first_reset_paths
    rules.episodic_paths = large_episodic | (unserializable - carried)
    profile.tracking_rules = rules
    profile.stateful_wrappers = find_stateful_wrappers(
        new.env, carried, used_attributes.keys() - changed, lambda: run_probe_episode(new, 1, 1)
    )
    return [*(unserializable & carried), *python_generators]


def _are_different(first: AttributeInfo | None, second: AttributeInfo | None) -> bool:
    return first is None or second is None or first.checksum != second.checksum


def _probe_replay(used: EnvInstance, new: EnvInstance) -> None:
    """Set `is_replayable`, `shares_state` and `pre_reset_layout`. May set `carries_state`."""
    profile = used.profile

    def match_sequentially(key: int, max_steps: int = _PROBE_STEPS) -> bool:
        return run_probe_episode(used, key, max_steps) == run_probe_episode(new, key, max_steps)

    def match_interleaved(key: int) -> bool:
        actions = sample_probe_actions(profile, key, _PROBE_STEPS // 2)
        return match_sequentially(key, max_steps=0) and bool(run_interleaved(used, new, actions))

    def match_after_copy(match: Callable[[int], bool], key: int) -> bool:
        try:
            new.get_snapshotter(layout).load_snapshot(used.get_snapshotter(layout).take_snapshot())
            return match(key)
        except Exception:  # The environment still runs if its pre-reset state cannot be copied.
            return False

    run_probe_episode(used, 1, _PROBE_STEPS)
    new.reset(WARM_UP_KEY)
    layout = SnapshotLayout.from_picklable_attributes(used.env)
    if match_sequentially(5) and match_sequentially(6):
        profile.is_replayable = True
        # Repeat the sequential test, so that carried state is not mistaken for a shared simulator.
        profile.shares_state = not match_interleaved(6) and match_sequentially(6)
        is_copy_valid = match_after_copy(
            match_sequentially if profile.shares_state else match_interleaved, 7
        )
    else:
        is_copy_valid = all(match_after_copy(match_sequentially, key) for key in (5, 6))
        profile.is_replayable = is_copy_valid
        profile.carries_state |= is_copy_valid
        profile.shares_state = is_copy_valid and not match_after_copy(match_interleaved, 7)
    profile.pre_reset_layout = layout if is_copy_valid else None
    profile.records_pre_reset_state = profile.carries_state


def _probe_state_round_trip(profile: EnvProfile) -> bool:
    """Return whether a new instance can continue exactly as a used one does.

    Clears `tracking_rules` if loading changes raises, or is both incorrect and unnecessary.
    """
    rules = profile.tracking_rules
    assert rules is not None
    with open_instances(profile, 2) as (used, new):
        used_tracker, new_tracker = ChangeTracker(used.env, rules), ChangeTracker(new.env, rules)
        run_probe_episode(used, 1, _PROBE_STEPS)
        changes, _ = used_tracker.serialize_changes()
        expected = run_probe_episode(used, 8, _PROBE_STEPS)
        try:
            new.reset(WARM_UP_KEY)
            new_tracker.apply_changes(changes)
            if run_probe_episode(new, 8, _PROBE_STEPS) == expected:
                return True
        except Exception:  # Some attribute is invalid in another instance.
            profile.tracking_rules = None
    if profile.is_replayable and not profile.carries_state:
        profile.tracking_rules = None
        return True
    return False
