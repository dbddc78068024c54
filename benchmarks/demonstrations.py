"""MiniGrid's UnlockPickup from 50 demonstrations, with state restore disabled.

python benchmarks/demonstrations.py
"""

import argparse
import itertools
import tempfile
from collections import deque

import gymnasium

from asa_garage import train
from asa_garage.experiments.arms import parse_seeds

TASK = "minigrid:MiniGrid-UnlockPickup-v0"
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(6)
DIRECTION_VECTORS = [(1, 0), (0, 1), (-1, 0), (0, -1)]
NO_RESTORE_SETTINGS = {"asa.search": False, "skill.trainer": "closed-loop"}


def find_path(world, object_type):
    """Return the shortest action list that faces `object_type`, or an empty tile if it is None."""
    queue, visited = deque([(*world.agent_pos, world.agent_dir, [])]), set()
    while queue:
        x, y, direction, moves = queue.popleft()
        if (x, y, direction) in visited:
            continue
        visited.add((x, y, direction))
        front = x + DIRECTION_VECTORS[direction][0], y + DIRECTION_VECTORS[direction][1]
        front_object = world.grid.get(*front)
        if (front_object and front_object.type) == object_type:
            return moves
        queue.append((x, y, (direction - 1) % 4, [*moves, LEFT]))
        queue.append((x, y, (direction + 1) % 4, [*moves, RIGHT]))
        if front_object is None or front_object.can_overlap():
            queue.append((*front, direction, [*moves, FORWARD]))
    return []


def plan_actions(world):
    """Yield the actions of a planner with full observability, which the agent lacks."""
    yield from [*find_path(world, "key"), PICK_UP]
    yield from [*find_path(world, "door"), TOGGLE, LEFT]
    yield from [*find_path(world, None), DROP]
    yield from [*find_path(world, "box"), PICK_UP]


def generate_demonstrations():
    env = gymnasium.make(TASK)
    for seed in itertools.count(1001):
        observations, actions = [env.reset(seed=seed)[0]], []
        for action in plan_actions(env.unwrapped):
            observation, reward, *_ = env.step(action)
            observations.append(observation)
            actions.append(action)
        if reward > 0:
            yield {"observations": observations, "actions": actions}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="11-15")
    episodes = list(itertools.islice(generate_demonstrations(), 50))
    for seed in parse_seeds(parser.parse_args().seeds):
        with tempfile.TemporaryDirectory() as output_directory:
            run = train(
                TASK,
                output_directory,
                NO_RESTORE_SETTINGS,
                seed=seed,
                steps=300_000,
                demonstrations=episodes,
            )
            print(f"Seed {seed}: {run.evaluate()['success_rate']:.1%} success", flush=True)


if __name__ == "__main__":
    main()
