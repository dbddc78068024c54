"""Render frames of a skill invocation, and of the earlier behavior from the same state."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from asa_garage.envs.batch import FIRST_LANE, BatchEnv
from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.agent_skill import make_agent_skill
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.report.isolation import run_isolated
from asa_garage.report.skill_cards import SkillCard
from asa_garage.report.skill_invocations import Invocation
from asa_garage.runs.run import Run
from asa_garage.skills.dispatch import run_controllers
from asa_garage.skills.execution import Execution
from asa_garage.skills.skill import Skill

_MAX_SKILLS, _FRAME_COUNT, _MAX_FRAME_SIZE = 3, 4, 240
#: The earlier policy's step limit, as a multiple of the invocation's primitive steps.
_POLICY_TIMEOUT_FACTOR = 3
#: The step limit of the sequence that the skill replaces.
_MAX_SEQUENCE_STEPS = 1000


@dataclass(frozen=True)
class Filmstrip:
    """A captioned row of frames."""

    caption: str
    #: For each frame, the primitive steps since the first frame and the JPEG data.
    frames: Sequence[tuple[int, bytes]]


def render_filmstrips(
    run: Run, agent: Agent, cards: Sequence[SkillCard]
) -> dict[str, list[Filmstrip]]:
    """Return filmstrips by skill name, for the first three `cards` that have invocations.

    Args:
        run: Provides the snapshots from before each skill was added.
        agent: The agent from which the cards' invocations were recorded.
        cards: The skills to render.

    Returns:
        For each skill, a filmstrip of a typical invocation and, if available, one of the earlier
        behavior. Empty if rendering is unsupported, fails or times out.
    """
    if type(agent.primitive_env).render is BatchEnv.render:
        return {}
    selected = [card for card in cards if card.invocations][:_MAX_SKILLS]
    return (run_isolated(lambda: _render_cards(run, agent, selected)) if selected else None) or {}


def _render_cards(run: Run, agent: Agent, cards: Sequence[SkillCard]) -> dict[str, list[Filmstrip]]:
    env, filmstrips, load_agent = agent.primitive_env, {}, cache(run.agent)
    skills_by_name = {skill.name: skill for skill in agent.skills}
    for card in cards:
        invocation = _select_typical_invocation(card.invocations)
        frames = _render_frames(env, invocation, invocation.actions)
        filmstrips[card.name] = [Filmstrip(f"With {card.name}", frames)]
        if card.from_library:
            continue
        sequence, added_at = card.origin.get("sequence", []), card.origin.get("iteration", -1)
        earlier_snapshots = [iteration for iteration in run.snapshots if iteration <= added_at]
        is_family = len(card.origin.get("family") or ()) >= 2
        if sequence and not is_family and {*sequence} <= {*skills_by_name}:
            baseline = Skill.sequence("baseline", [skills_by_name[name] for name in sequence])
            caption, max_steps = f"Before: {', '.join(sequence)}", _MAX_SEQUENCE_STEPS
        elif earlier_snapshots and card.name not in load_agent(earlier_snapshots[-1]).skill_names:
            iteration = earlier_snapshots[-1]
            max_steps = _POLICY_TIMEOUT_FACTOR * len(invocation.actions)
            baseline = make_agent_skill(load_agent(iteration), "baseline", max_steps=max_steps)
            caption = f"Before: the policy of iteration {iteration}, from the same state"
        else:
            continue
        actions = _record_actions(baseline, env, invocation, max_steps)
        filmstrips[card.name].append(Filmstrip(caption, _render_frames(env, invocation, actions)))
    return filmstrips


def _select_typical_invocation(invocations: Sequence[Invocation]) -> Invocation:
    """Return the invocation nearest the median length, and among those the cheapest to replay.

    Invocations that change the observation take precedence.
    """
    invocations = [
        invocation
        for invocation in invocations
        if (invocation.start_observation != invocation.end_observation).any()
    ] or invocations
    median_length = np.median([len(invocation.actions) for invocation in invocations])
    return min(
        invocations,
        key=lambda invocation: (
            abs(len(invocation.actions) - median_length),
            len(invocation.preceding_actions),
        ),
    )


def _replay_to_start(env: BatchEnv, invocation: Invocation) -> None:
    """Put the first lane in the invocation's start state, without requiring state restore."""
    env.reset(FIRST_LANE, np.array([invocation.episode_key]))
    for action in invocation.preceding_actions:
        env.step(FIRST_LANE, action[None])


def _record_actions(
    skill: Skill, env: BatchEnv, invocation: Invocation, max_steps: int
) -> np.ndarray:
    """Run `skill` from the invocation's start state, and return its primitive actions."""
    recorder = Recorder(env)
    _replay_to_start(recorder, invocation)
    execution = Execution(recorder, FIRST_LANE, np.array([max_steps]))
    run_controllers(skill.bind(env), execution, FIRST_LANE, np.array([invocation.episode_key]))
    return np.array(recorder.recordings[0].actions[len(invocation.preceding_actions) :])


def _render_frames(
    env: BatchEnv, invocation: Invocation, actions: np.ndarray
) -> list[tuple[int, bytes]]:
    _replay_to_start(env, invocation)
    frame_steps = np.linspace(0, len(actions), _FRAME_COUNT).round()
    frames = [(0, _render_jpeg(env))]
    for step, action in enumerate(actions, 1):
        env.step(FIRST_LANE, action[None])
        if step in frame_steps:
            frames.append((step, _render_jpeg(env)))
    return frames


def _render_jpeg(env: BatchEnv) -> bytes:
    image, buffer = Image.fromarray(env.render(0)).convert("RGB"), io.BytesIO()
    image.thumbnail((_MAX_FRAME_SIZE, _MAX_FRAME_SIZE))
    image.save(buffer, "jpeg", quality=85, subsampling=0)
    return buffer.getvalue()
