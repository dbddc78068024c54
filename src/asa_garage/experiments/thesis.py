"""The experiments of chapter 5 of the thesis (Holas, 2021), and its claims."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asa_garage.experiments.arms import Arm
from asa_garage.experiments.claim_tests import (
    ArmPairs,
    condition_on_added_skill,
    make_all_seeds_test,
    make_effect_size_test,
    make_equivalence_test,
    make_no_seed_test,
    make_normalized_score_test,
    make_superiority_test,
)
from asa_garage.experiments.study import Claim, ClaimTest, Panel, Study
from asa_garage.skills.skill import Skill
from asa_garage.tasks.maze_bot import maze_bot
from asa_garage.tasks.task import Task

MAZE_BOT, COIN_GATHERER = "maze-bot", "coin-gatherer"
#: Maze-bot's are from figure 5.8. The thesis specifies none for Coin-gatherer.
TRIGGER_ITERATIONS = {MAZE_BOT: (4, 12, 40), COIN_GATHERER: (20, 70, 120)}
#: HiPPO's latent counts: ASA's final skill count, and about three times that (section 5.3).
LATENT_COUNTS = {MAZE_BOT: (3, 10), COIN_GATHERER: (18, 50)}
INFORMED_SCHEMES = ("start-states", "first-skill", "all-skills", "smoothed-skills")
INTEGRATION_SCHEMES = ("random", "bias-boosted", *INFORMED_SCHEMES, "rehearsal")
_SKILL_QUALITY_METHODS = ("ideal", "asa", "bad")
_THESIS_METRICS = ("discounted_return", "return", "success_rate", "primitive_steps", "decisions")
#: Disables periodic snapshots, for arms that no other run branches from.
_NO_PERIODIC_SNAPSHOTS = {"snapshots.every": 0}


# Sweeps store this function's import path as the `task` setting, so it must not be renamed.
def maze_bot_with_pause() -> Task:
    """Return Maze-bot with a one-step no-op as its `ideal` spare skill, as a control."""
    return replace(maze_bot(), spare_skills={"ideal": Skill.from_actions("pause", [(0, 0)])})


def _make_default_arm(method: str) -> Arm:
    return Arm(method, {"method": method})


def _make_fixed_trigger_arm(method: str, iteration: int, name: str = "", **overrides: Any) -> Arm:
    """Return an arm that attempts one skill at `iteration`, with no search and no probation."""
    asa = {"trigger": "fixed", "trigger_at": [iteration], "probation": 0, "search": False}
    settings = {"method": method, "asa": asa, **_NO_PERIODIC_SNAPSHOTS, **overrides}
    return Arm(f"{name or method} at {iteration}", settings)


def _build_overall_arms(task: str) -> list[Arm]:
    pause_arm = Arm("pause", {"method": "ideal"}, f"{__name__}:{maze_bot_with_pause.__name__}")
    return [
        _make_default_arm("base"),
        _make_default_arm("asa"),
        _make_default_arm("macro"),
        *([pause_arm] if task == MAZE_BOT else []),
    ]


def _build_overall_panels(task: str) -> list[Panel]:
    arms = [arm.name for arm in _build_overall_arms(task)]
    compared_arms = ["base", "asa", *(arm.name for arm in _build_baseline_arms(task))]
    return [
        Panel("Discounted return", "discounted_return", arms),
        Panel("Success", "success_rate", arms),
        Panel("Return", "return", compared_arms, by_steps=True),
        Panel("Use of new skills", "new_skill_usage", ["asa"]),
    ]


OVERALL = Study(
    title="Overall performance (figures 5.2 to 5.4)",
    tasks=(MAZE_BOT, COIN_GATHERER),
    build_arms=_build_overall_arms,
    build_panels=_build_overall_panels,
    metric_names=(*_THESIS_METRICS, "skills_added", "total_primitive_steps"),
    claims=[
        Claim(
            "ASA raises the discounted return",
            "+0.81",
            MAZE_BOT,
            make_effect_size_test("asa", "base", "discounted_return", 0.81),
        ),
        Claim(
            "ASA shortens paths, in decisions",
            "-16.2",
            MAZE_BOT,
            make_effect_size_test("asa", "base", "decisions", -16.2),
        ),
        Claim(
            "ASA delivers more coins",
            "+1.2, from 4.4",
            COIN_GATHERER,
            make_effect_size_test("asa", "base", "return", 1.2),
        ),
        Claim(
            "ASA raises the discounted return",
            "significantly",
            COIN_GATHERER,
            make_superiority_test({"gain": ("asa", "base")}, "discounted_return"),
        ),
        *(
            Claim(
                "The new skill is used on every seed",
                "reasonably often",
                task,
                make_all_seeds_test("asa", "new_skill_usage", 0.05),
            )
            for task in (MAZE_BOT, COIN_GATHERER)
        ),
    ],
)


def _build_quality_arms(task: str) -> list[Arm]:
    fixed_trigger_arms = (
        _make_fixed_trigger_arm(method, iteration)
        for iteration in TRIGGER_ITERATIONS[task]
        for method in _SKILL_QUALITY_METHODS
    )
    return [*map(_make_default_arm, ("base", *_SKILL_QUALITY_METHODS)), *fixed_trigger_arms]


def _build_quality_panels(task: str) -> list[Panel]:
    return [
        Panel("Own trigger", "discounted_return", ["base", *_SKILL_QUALITY_METHODS]),
        *(
            Panel(
                f"{method.capitalize()}, at set times",
                "discounted_return",
                ["base", *(f"{method} at {iteration}" for iteration in TRIGGER_ITERATIONS[task])],
            )
            for method in _SKILL_QUALITY_METHODS
        ),
    ]


def _build_quality_claims(task: str, published_score: float) -> list[Claim]:
    def pair_with_base(method: str) -> ArmPairs:
        return {
            f"at {iteration}": (f"{method} at {iteration}", "base")
            for iteration in TRIGGER_ITERATIONS[task]
        }

    return [
        Claim(
            "The learned skill gets most of the way from the bad skill to the ideal one",
            f"{published_score:.1%}",
            task,
            make_normalized_score_test("bad", "asa", "ideal", "discounted_return", published_score),
        ),
        Claim(
            "The learned skill helps whenever it is added",
            "at all three times",
            task,
            make_superiority_test(pair_with_base("asa"), "discounted_return"),
        ),
        Claim(
            "A bad skill neither helps nor does lasting harm",
            "level with base",
            task,
            make_equivalence_test(pair_with_base("bad"), "discounted_return"),
        ),
    ]


SKILL_QUALITY = Study(
    title="Quality of the new skill (figures 5.5 to 5.7)",
    tasks=(MAZE_BOT, COIN_GATHERER),
    build_arms=_build_quality_arms,
    build_panels=_build_quality_panels,
    metric_names=(*_THESIS_METRICS, "skills_added"),
    claims=[*_build_quality_claims(MAZE_BOT, 0.887), *_build_quality_claims(COIN_GATHERER, 0.732)],
)


def _build_integration_arms(task: str) -> list[Arm]:
    arms = [_make_default_arm("base")]
    for iteration in TRIGGER_ITERATIONS[task]:
        # This arm trains the skill, and the schemes reuse it. Figure 5.8 ends at iteration 80.
        arms.append(_make_fixed_trigger_arm("asa", iteration))
        for scheme in INTEGRATION_SCHEMES:
            settings = {"asa.integration": scheme, "iterations": 80}
            arms.append(_make_fixed_trigger_arm("asa", iteration, scheme, **settings))
    return arms


def _make_test_against_random(make_test: Callable[..., ClaimTest], iteration: int) -> ClaimTest:
    pairs = {
        scheme: (f"{scheme} at {iteration}", f"random at {iteration}")
        for scheme in INFORMED_SCHEMES
    }
    return condition_on_added_skill(f"random at {iteration}", make_test(pairs, "just_after_skill"))


INTEGRATION = Study(
    title="Integration schemes (figure 5.8)",
    tasks=(MAZE_BOT,),
    build_arms=_build_integration_arms,
    build_panels=lambda task: [
        Panel(
            f"Added at {iteration}",
            "discounted_return",
            [f"{scheme} at {iteration}" for scheme in INTEGRATION_SCHEMES],
        )
        for iteration in TRIGGER_ITERATIONS[task]
    ],
    metric_names=("just_after_skill", "discounted_return", "success_rate", "new_skill_usage"),
    claims=[
        *(
            Claim(
                f"Added at {iteration}, informed schemes do as random does",
                "negligible effect",
                MAZE_BOT,
                _make_test_against_random(make_equivalence_test, iteration),
            )
            for iteration in TRIGGER_ITERATIONS[MAZE_BOT][:-1]
        ),
        Claim(
            f"Added at {TRIGGER_ITERATIONS[MAZE_BOT][-1]}, informed schemes learn faster than "
            "random",
            "slightly",
            MAZE_BOT,
            _make_test_against_random(make_superiority_test, TRIGGER_ITERATIONS[MAZE_BOT][-1]),
        ),
    ],
)


def _build_baseline_arms(task: str) -> list[Arm]:
    hippo_arms = (
        Arm(f"hippo {count}", {"method": "hippo", "hippo.latents": count, **_NO_PERIODIC_SNAPSHOTS})
        for count in LATENT_COUNTS[task]
    )
    return [Arm("flat", {"method": "flat", **_NO_PERIODIC_SNAPSHOTS}), *hippo_arms]


def _build_baseline_claims(task: str) -> list[Claim]:
    pairs = {f"{count} latents": ("asa", f"hippo {count}") for count in LATENT_COUNTS[task]}
    return [
        Claim(
            "Flat TRPO cannot be trained to success",
            "no figure",
            task,
            make_no_seed_test("flat", "success_rate", 0.9),
        ),
        Claim(
            "ASA's return beats HiPPO's",
            "with both sizes",
            task,
            make_superiority_test(pairs, "return"),
        ),
    ]


BASELINES = Study(
    title="Flat TRPO and HiPPO (sections 5.1 and 5.3)",
    tasks=(MAZE_BOT, COIN_GATHERER),
    presets=("default",),
    build_arms=lambda task: [_make_default_arm("asa"), *_build_baseline_arms(task)],
    build_panels=lambda task: [
        Panel(
            title, metric, ["asa", *(arm.name for arm in _build_baseline_arms(task))], by_steps=True
        )
        for title, metric in (("Return", "return"), ("Success", "success_rate"))
    ],
    metric_names=("return", "success_rate", "primitive_steps", "total_primitive_steps"),
    claims=[*_build_baseline_claims(MAZE_BOT), *_build_baseline_claims(COIN_GATHERER)],
)
