"""Frozen actors as data. Compiled code checks no bounds, so `check_actor` does."""

from typing import Any

import numpy as np

from asa_garage.numerics.network import get_layer_sizes, is_well_formed
from asa_garage.policies.actors import Actor, NetworkActor, ValueActor
from asa_garage.policies.effect_hierarchy import EffectHierarchyActor
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.frames import CoarseView, Frames
from asa_garage.policies.latent_actor import LatentActor


def actor_to_record(actor: Any) -> dict[str, Any] | None:
    """Return `actor` as arrays and JSON values, or None if it is code."""
    if type(actor) is NetworkActor:
        record = {"kind": "network", "network": actor.network, "gaussian": actor.gaussian}
    elif type(actor) is ValueActor:
        view = actor.view
        record = {
            "kind": "values",
            "network": actor.network,
            "radial": actor.radial,
            "exploration": actor.exploration,
            "view": view and {"frames": view.frames.to_record(), "centers": view.centers},
        }
    elif type(actor) is LatentActor:
        record = {
            "kind": "latent",
            "manager": actor.manager,
            "skills": actor.skills,
            "min_period": actor.min_period,
            "max_period": actor.max_period,
            "gaussian": actor.gaussian,
        }
    elif type(actor) is EncoderActor:
        record = {
            "kind": "encoder",
            "architecture": actor.network.architecture.to_record(),
            "weights": list(actor.network.weights.values()),
        }
    elif type(actor) is EffectHierarchyActor:
        record = {"kind": "effect_hierarchy", **actor.to_record()}
    else:
        return None
    return record | {"greedy": actor.greedy}


def actor_from_record(record: dict[str, Any]) -> Actor:
    """Invert `actor_to_record`.

    Raises:
        ValueError: If the kind is unknown, or the weights are corrupt.
    """
    kind, greedy = record["kind"], bool(record["greedy"])
    if kind == "network":
        return NetworkActor(record["network"], bool(record["gaussian"]), greedy)
    if kind == "encoder":
        return EncoderActor.from_weights(record["architecture"], record["weights"], greedy)
    if kind == "effect_hierarchy":
        return EffectHierarchyActor.from_record(record, greedy)
    if kind == "values":
        if view := record["view"]:
            view = CoarseView(
                Frames.from_record(view["frames"]), view["centers"].astype(np.float32)
            )
        exploration = float(record["exploration"])
        return ValueActor(record["network"], bool(record["radial"]), exploration, view, greedy)
    if kind != "latent":
        raise ValueError(f"unknown actor kind {kind!r}")
    gaussian = bool(record["gaussian"])
    if not is_well_formed(record["skills"][0], gaussian):
        raise ValueError("the latent actor's weights are corrupt")
    periods = int(record["min_period"]), int(record["max_period"])
    return LatentActor(record["manager"], record["skills"], *periods, gaussian, greedy)


def check_actor(actor: Actor, input_size: int, output_size: int, continuous: bool) -> None:
    """Check that a built-in `actor` maps `input_size` inputs to `output_size` outputs.

    Raises:
        ValueError: If it does not, or if it is `continuous` and should not be, or the reverse.
    """
    if isinstance(actor, LatentActor):
        sizes = input_size + 1, output_size
        is_valid = (
            1 <= actor.min_period <= actor.max_period < 2**62
            and actor.gaussian == continuous
            and _has_sizes(actor.manager, input_size + 1, len(actor.skills), False)
            and all(_has_sizes(network, *sizes, continuous) for network in actor.skills)
            and len({tuple(get_layer_sizes(network)) for network in actor.skills}) == 1
        )
    elif isinstance(actor, ValueActor):
        view = actor.view
        arrays = [*view.frames.to_record().values(), view.centers] if view else []
        is_valid = (
            not continuous
            and _has_sizes(actor.network, input_size, output_size, False)
            and (not actor.radial or actor.network[0] == 2)
            and all(array.shape == (max(1, len(arrays[0])), input_size) for array in arrays)
        )
    elif isinstance(actor, EncoderActor):
        architecture = actor.network.architecture
        actual = architecture.input_size, actor.output_size, architecture.gaussian
        is_valid = actual == (input_size, output_size, continuous)
    elif isinstance(actor, EffectHierarchyActor):
        sizes = actor.network.encoder.observation_size, actor.action_count
        is_valid = not continuous and sizes == (input_size, output_size)
    elif isinstance(actor, NetworkActor):
        is_valid = actor.gaussian == continuous and _has_sizes(
            actor.network, input_size, output_size, continuous
        )
    else:
        return
    if not is_valid:
        raise ValueError(
            f"the policy's weights do not map {input_size} inputs to {output_size} outputs"
        )


def _has_sizes(network: np.ndarray, input_size: int, output_size: int, gaussian: bool) -> bool:
    if not is_well_formed(network, gaussian):
        return False
    sizes = get_layer_sizes(network)
    return (sizes[0], sizes[-1]) == (input_size, output_size)
