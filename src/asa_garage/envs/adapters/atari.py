"""Read the Arcade Learning Environment's frame limit, and seed it without reloading the ROM."""

import struct
from typing import Any

import numpy as np

_LENGTH = struct.Struct("<i")
#: The offset of the length of the emulator's state within a serialized `ALEState`.
_STATE_LENGTH_OFFSET = 24


def is_atari_layer(layer: Any) -> bool:
    """Return whether `layer` is an `ale_py.AtariEnv`, without importing `ale_py`."""
    return any(
        cls.__name__ == "AtariEnv" and cls.__module__.startswith("ale_py.")
        for cls in type(layer).__mro__
    )


def read_step_limit(layer: Any) -> int | None:
    """Return the most steps that fit the frame limit of an `AtariEnv`, or None if it has none."""
    max_frames = layer.ale.getInt("max_num_frames_per_episode")
    return -(-max_frames // int(np.min(layer._frameskip))) if max_frames > 0 else None


def read_step_count(layer: Any) -> int | None:
    """Return the steps in an `AtariEnv`'s episode so far, or None if its frame skip is random."""
    frame_skip = layer._frameskip
    return layer.ale.getEpisodeFrameNumber() // frame_skip if isinstance(frame_skip, int) else None


def cache_rom_loading(layer: Any) -> None:
    """Make `load_game`, which each seeded reset of an `AtariEnv` calls, restore a cached state.

    The cached state gets the generator that loading would have seeded, so episodes are unchanged.
    The ROM is still loaded if a setting has changed, or if the state has an unknown format.
    """
    if not type(layer).load_game.__module__.startswith("ale_py."):
        return
    cache: dict[Any, tuple[bytes, bytes]] = {}

    def load_game() -> None:
        ale = layer.ale
        settings = (
            (layer._game, layer._game_mode, layer._game_difficulty),
            ale.getFloat("repeat_action_probability"),
            ale.getInt("max_num_frames_per_episode"),
        )
        words = np.random.RandomState(ale.getInt("random_seed") % 2**32).get_state()[1]  # type: ignore[index]
        # The text form of a newly seeded `std::mt19937`.
        generator = " ".join(map(str, [*words.tolist(), len(words)])).encode()
        field = _LENGTH.pack(len(generator)) + generator
        if settings in cache:
            from ale_py import ALEState

            ale.restoreState(ALEState(_replace_field(*cache[settings], field)))
            return
        type(layer).load_game(layer)
        cache.clear()
        state = ale.cloneState(include_rng=True).serialize()
        if state.count(field) == 1 and _has_known_format(state, field):
            cache[settings] = state, field

    layer.load_game = load_game


def _has_known_format(state: bytes, field: bytes) -> bool:
    """Return whether `field` ends the block whose length is at `_STATE_LENGTH_OFFSET`."""
    (length,) = _LENGTH.unpack_from(state, _STATE_LENGTH_OFFSET)
    return state[: _STATE_LENGTH_OFFSET + _LENGTH.size + length].endswith(field)


def _replace_field(state: bytes, old_field: bytes, new_field: bytes) -> bytes:
    result = bytearray(state.replace(old_field, new_field))
    (length,) = _LENGTH.unpack_from(state, _STATE_LENGTH_OFFSET)
    _LENGTH.pack_into(result, _STATE_LENGTH_OFFSET, length + len(new_field) - len(old_field))
    return bytes(result)
