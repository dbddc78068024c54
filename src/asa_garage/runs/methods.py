"""The builder of each `--method`. Each imports its algorithm lazily, as that loads TensorFlow."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from asa_garage.algos.habs.variants import VARIANTS
from asa_garage.core.errors import AsaError
from asa_garage.runs.config import Config
from asa_garage.runs.method_defaults import FLAT_VALUE_DEFAULTS
from asa_garage.tasks.task import Task

if TYPE_CHECKING:
    from asa_garage.algos.base import Method
    from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv


def _build_asa(task: Task, env: "HierarchizedEnv", config: Config, **parts: Any) -> "Method":
    from asa_garage.algos.asa import ASA
    from asa_garage.learners.factory import make_top_learner
    from asa_garage.learners.graphs import use_session
    from asa_garage.learners.value.adapter import DQNLearner
    from asa_garage.sampler.hierarchical import HierarchicalSampler

    top = config.top
    make_sampler = partial(
        HierarchicalSampler,
        seed=config.seed,
        max_episodes=config.batch_episodes,
        workers=config.workers,
    )
    learner: Any
    if top.learner == "dqn":
        learner, sampler = DQNLearner(env.spec, config.value, config.seed), make_sampler(None, env)
    else:
        learner = make_top_learner(env, env.spec, top, config.seed)
        with use_session(learner.session):
            sampler = make_sampler(learner.algo.policy, env)
    return ASA(
        env,
        learner,
        sampler,
        settings=config.asa,
        skill_settings=config.skill,
        effect_settings=config.effects,
        demonstrations=task.demonstrations or config.demonstrations or None,
        spare_skills=list(task.spare_skills.values()),
        **parts,
    )


def _build_macro_asa(task: Task, env: "HierarchizedEnv", config: Config) -> "Method":
    from asa_garage.acquisition.training.baselines import MacroTrainer

    return _build_asa(task, env, config, skill_trainer=MacroTrainer())


def _build_predefined_skill_asa(task: Task, env: "HierarchizedEnv", config: Config) -> "Method":
    from asa_garage.acquisition.training.baselines import PredefinedSkillTrainer

    if config.method not in task.spare_skills:
        raise AsaError(
            f"--method {config.method} adds a predefined skill, and this task has none. Give the "
            f'Task `spare_skills={{"{config.method}": skill}}`.'
        )
    skill = task.spare_skills[config.method]
    # The thesis substitutes the skill for the best-ranked sequence, and tries no other.
    is_thesis = config.preset == "thesis"
    trainer = PredefinedSkillTrainer(skill, 1) if is_thesis else PredefinedSkillTrainer(skill)
    return _build_asa(task, env, config, skill_trainer=trainer)


def _build_flat(task: Task, env: "HierarchizedEnv", config: Config) -> "Method":
    from asa_garage.algos.flat import Flat

    return Flat(env, config.top, config.seed, config.asa.adaptive_scaling)


def _build_hippo(task: Task, env: "HierarchizedEnv", config: Config) -> "Method":
    from asa_garage.algos.hippo.hippo import HiPPO

    return HiPPO(env, config.hippo, config.top, config.seed)


def _build_flat_value(task: Task, env: "HierarchizedEnv", config: Config) -> "Method":
    from asa_garage.algos.flat_value import VALUE_LEARNERS, FlatValueLearning

    learner_class, options = VALUE_LEARNERS[config.method], _get_online_options(env, config)
    return FlatValueLearning(env.batch.env, learner_class, config.value, **options)


def _build_habs(task: Task, env: "HierarchizedEnv", config: Config) -> "Method":
    from asa_garage.algos.habs.habs import HABS

    options = _get_online_options(env, config)
    return HABS(env.batch.env, VARIANTS[config.method], config.habs, **options)


def _get_online_options(env: "HierarchizedEnv", config: Config) -> dict[str, Any]:
    """Return the keyword arguments that every `OnlineMethod` takes."""
    return {"objective": env.batch.objective, "test": config.test, "seed": config.seed}


BUILDERS: dict[str, Callable[[Task, "HierarchizedEnv", Config], "Method"]] = {
    "asa": _build_asa,
    "base": _build_asa,
    "search": _build_asa,
    "macro": _build_macro_asa,
    "ideal": _build_predefined_skill_asa,
    "bad": _build_predefined_skill_asa,
    "flat": _build_flat,
    "hippo": _build_hippo,
    **dict.fromkeys(FLAT_VALUE_DEFAULTS, _build_flat_value),
    **dict.fromkeys(VARIANTS, _build_habs),
}
