"""Represent the text in an observation as a fixed number of binary features."""

import functools
import hashlib
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

TEXT_FEATURE_COUNT = 256
_TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
_CACHE_SIZE = 4096


class TextBox(spaces.Box):
    """The features that `encode_texts` gives for the strings of `native_space`."""

    def __init__(self, native_space: spaces.Space[Any]) -> None:
        super().__init__(0, 1, (TEXT_FEATURE_COUNT,), np.uint8)
        self.native_space = native_space


def encode_texts(texts: Sequence[str]) -> np.ndarray:
    """Hash the words and word pairs of each text, to float32 of shape (N, TEXT_FEATURE_COUNT).

    A dense layer on these features sums one embedding per word and pair, with no vocabulary. A word
    sets two features, so two words almost never collide in both. Pairs preserve local word order.

    Raises:
        TypeError: If a value is not a string.
    """
    rows = np.zeros((len(texts), TEXT_FEATURE_COUNT), np.float32)
    for row, text in zip(rows, texts, strict=True):
        if not isinstance(text, str):
            raise TypeError(f"expected text, got {type(text).__name__}")
        row[_hash_text(text)] = 1
    return rows


@functools.lru_cache(_CACHE_SIZE)
def _hash_text(text: str) -> np.ndarray:
    """Return the indices of the features of `text`. Stored policies depend on this function."""
    words = _TOKEN_PATTERN.findall(text)
    pairs = [" ".join(pair) for pair in pairwise(["", *words])]
    half = TEXT_FEATURE_COUNT // 2
    indices = [byte % half for word in words for byte in _hash_token(word)]
    return np.array(indices + [half + _hash_token(pair)[0] % half for pair in pairs], np.int64)


def _hash_token(token: str) -> bytes:
    return hashlib.blake2b(token.encode(errors="replace"), digest_size=2).digest()


def wrap_text_members(space: spaces.Space[Any], observations: Sequence[Any]) -> spaces.Space[Any]:
    """Return `space` with a `TextBox` for each member whose text can carry information.

    That is every `Text` space, and any other space whose strings differ among `observations`.
    MiniGrid's `MissionSpace` does not declare reliably whether they do.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = _list_keys(space)
        members = {
            key: wrap_text_members(space[key], [each[key] for each in observations]) for key in keys
        }
        return _replace_members(space, members)
    varies = all(isinstance(each, str) for each in observations) and len(set(observations)) > 1
    is_text = isinstance(space, spaces.Text) or (varies and not isinstance(space, TextBox))
    return TextBox(space) if is_text else space


def find_omitted_texts(space: spaces.Space[Any], observation: Any) -> dict[tuple[Any, ...], str]:
    """Return the strings in `observation` that have no `TextBox` in `space`, by key path."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        is_omitted = isinstance(observation, str) and not isinstance(space, TextBox)
        return {(): observation} if is_omitted else {}
    return {
        (key, *path): text
        for key in _list_keys(space)
        for path, text in find_omitted_texts(space[key], observation[key]).items()
    }


def unwrap_text_members(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Invert `wrap_text_members`."""
    return set_text_members(space, set())


def set_text_members(
    space: spaces.Space[Any], names: set[str], name: str = "observation"
) -> spaces.Space[Any]:
    """Return `space` with a `TextBox` for exactly the non-numeric members in `names`.

    A name is a subscript of `name`. The result is `space` itself if nothing changes.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = _list_keys(space)
        members = {key: set_text_members(space[key], names, f"{name}[{key!r}]") for key in keys}
        return _replace_members(space, members)
    if isinstance(space, TextBox):
        return space if name in names else space.native_space
    return TextBox(space) if name in names and space.shape is None else space


def _list_keys(space: spaces.Dict | spaces.Tuple) -> list[Any]:
    return list(space if isinstance(space, spaces.Dict) else range(len(space)))


def _replace_members(
    space: spaces.Dict | spaces.Tuple, members: dict[Any, spaces.Space[Any]]
) -> spaces.Space[Any]:
    if all(member is space[key] for key, member in members.items()):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict(list(members.items()))
    return spaces.Tuple(members.values())
