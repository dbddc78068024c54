"""Record a video of an agent, with a caption that names the active skill."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from asa_garage.core.errors import AsaError
from asa_garage.hierarchy.evaluation import Agent, make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.report.playback import NO_SKILL, collect_with_step_callback, find_map_renderer
from asa_garage.storage.atomic import write_bytes

MAX_FRAMES = 600
_MAX_EPISODES = 6
_FRAME_RATE = 20
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    ".gif": {"duration": 1000 / _FRAME_RATE, "loop": 0},
    ".mp4": {"fps": _FRAME_RATE, "macro_block_size": 2},
}
# In pixels.
_CAPTION_HEIGHT, _MIN_FRAME_WIDTH, _MAX_IMAGE_SIZE = 36, 320, 640


class VideoFrame(NamedTuple):
    """A rendered image, the active skill's name (or ""), and the episode's primitive step."""

    image: Image.Image
    skill_name: str
    step: int


def require_video_path(path: Path) -> None:
    """Raise `AsaError` unless `path` is a new `.gif` or `.mp4` file in an existing directory."""
    if path.suffix.lower() not in _ENCODER_OPTIONS:
        raise AsaError(f"The video file name must end in .gif or .mp4, got {path.name!r}.")
    if not path.parent.is_dir():
        raise AsaError(f"The directory {path.parent} does not exist. Create it first.")
    if path.exists():
        raise AsaError(f"{path} exists. Choose another name for the video.")


def write_video(agent: Agent, path: Path, episodes: int = 1, seed: int = 0) -> None:
    """Write a video of the first episodes that `agent.evaluate(episodes, seed)` runs.

    Args:
        agent: An agent whose environment supports rendering.
        path: The output file, ending in `.gif` or `.mp4`.
        episodes: An upper bound on the episodes. One is recorded per map, for up to six maps, and
            one if the task has no map.
        seed: The evaluation seed.

    Raises:
        AsaError: If `path` fails `require_video_path`, or the environment cannot render.
    """
    require_video_path(path)
    renderer, suffix = find_map_renderer(agent.env), path.suffix.lower()
    episode_count = min(episodes, len(renderer.grids) if renderer else 1, _MAX_EPISODES)
    keys = make_evaluation_keys(episode_count, seed)
    images = [_add_caption(frame) for frame in render_frames(agent, keys)]
    content = imageio.imwrite("<bytes>", images, extension=suffix, **_ENCODER_OPTIONS[suffix])
    write_bytes(path, content)


def render_frames(agent: Agent, keys: np.ndarray) -> Iterator[VideoFrame]:
    """Yield the frames of one episode per key, strided to about `MAX_FRAMES` in total."""
    stride = math.ceil(collect(agent.env, agent.policy, keys).durations.sum() / MAX_FRAMES)
    for key in keys:
        yield from _render_episode(agent, key, stride)


def _render_episode(agent: Agent, key: int, stride: int) -> list[VideoFrame]:
    frames, step, skill_name = [], -1, ""

    def capture_frame() -> None:
        image = Image.fromarray(agent.env.render(0))
        image.thumbnail((_MAX_IMAGE_SIZE, _MAX_IMAGE_SIZE))
        frames.append(VideoFrame(image, skill_name, step))

    def on_step(lanes: np.ndarray, skill_indices: np.ndarray) -> None:
        nonlocal step, skill_name
        step += 1
        skill_name = "" if skill_indices[0] == NO_SKILL else agent.skill_names[skill_indices[0]]
        if step % stride == 0:
            capture_frame()

    collect_with_step_callback(agent, np.array([key]), on_step)
    if step % stride:
        capture_frame()
    return frames


def _add_caption(frame: VideoFrame) -> np.ndarray:
    """Return the frame's image below a caption bar, as RGB of shape (height, width, 3)."""
    # H.264 requires even dimensions.
    width, height = (
        size + size % 2
        for size in (max(frame.image.width, _MIN_FRAME_WIDTH), frame.image.height + _CAPTION_HEIGHT)
    )
    canvas = Image.new("RGB", (width, height), "black")
    canvas.paste(frame.image, ((width - frame.image.width) // 2, _CAPTION_HEIGHT))
    draw, font, text_y = ImageDraw.Draw(canvas), ImageFont.load_default(18), _CAPTION_HEIGHT / 2
    draw.text((10, text_y), " ".join(frame.skill_name.split()), "white", font, anchor="lm")
    draw.rectangle((width - 110, 0, width, _CAPTION_HEIGHT - 1), "black")
    draw.text((width - 10, text_y), f"step {frame.step}", "silver", font, anchor="rm")
    return np.asarray(canvas)
