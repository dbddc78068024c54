"""Explain why a run added no skill, or did not improve."""

from collections.abc import Sequence

import numpy as np

from asa_garage.acquisition.budget import MIN_ATTEMPT_EPISODES
from asa_garage.acquisition.history_dependence import measure_history_dependence
from asa_garage.acquisition.run_budget import RunBudget
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.acquisition.triggers import AtIterations, Plateau, Trigger, has_slowed
from asa_garage.data.transitions import TransitionBatch

#: The batches at each end of a run whose mean objectives are compared.
_COMPARED_BATCHES = 5
_RAISE_LENGTH = "Raise --steps or --iterations"
_SUBJECT_BY_EVENT_KIND = {
    "failed": "The last attempt",
    "removed": "The last skill",
    "searched": "The search",
}


def explain_no_skill(state: AcquisitionState, budget: RunBudget, trigger: Trigger) -> str:
    """Return the summary's `why_no_skill`: what was measured, and any setting to change."""
    attempts = [event for event in state.events if event["kind"] in _SUBJECT_BY_EVENT_KIND]
    if not attempts:
        return _explain_no_attempt(state, budget, trigger)
    event = attempts[-1]
    subject = _SUBJECT_BY_EVENT_KIND[event["kind"]]
    if event.get("source") == "demonstrations":
        subject = "The cloning of demonstrations"
    text = f"{subject} was at iteration {event['iteration']}."
    if event["kind"] != "searched":
        return f"{text} {event['text']}"
    outcome = "The top policy adopted a clone that has no new skill."
    text = f"{text} {outcome if event['passed'] else event['text']}"
    if any(attempt["kind"] == "failed" for attempt in attempts):
        return text
    return f"{text} {_explain_no_attempt(state, budget, trigger)}"


def _explain_no_attempt(state: AcquisitionState, budget: RunBudget, trigger: Trigger) -> str:
    """Return why no skill was trained for a mined sequence."""
    if state.shortlist:
        return f"The run ended just before an attempt at a skill. {_RAISE_LENGTH}."
    if isinstance(trigger, AtIterations):
        if any(iteration <= state.iteration for iteration in trigger.iterations):
            return (
                "No candidate sequence was mined at the iterations of asa.trigger_at. Choose later "
                "ones, or lower asa.min_count."
            )
        return (
            f"The run ended after {state.iteration} iterations, and asa.trigger_at is "
            f"{sorted(trigger.iterations)}. {_RAISE_LENGTH}, or choose earlier ones."
        )
    if not isinstance(trigger, Plateau):
        return f"The trigger {type(trigger).__name__} selected no candidate sequence."

    returns, window = state.mean_returns, trigger.window
    if len(returns) < 2 * window:
        return (
            f"ASA compares {2 * window} iterations before an attempt at a skill, and the run had "
            f"{len(returns)}. {_RAISE_LENGTH}."
        )
    largest_budget = budget.get_largest_attempt()
    if not largest_budget.is_sufficient(state.mean_episode_steps, last_failure_steps=0):
        return (
            f"An attempt at a skill needs {MIN_ATTEMPT_EPISODES} episodes, which last "
            f"{state.mean_episode_steps:,.0f} steps in the latest batch, and the run's length "
            f"leaves it {max(largest_budget.initial_steps, 0):,} steps. {_RAISE_LENGTH}."
        )
    earlier, recent = np.reshape(returns[-2 * window :], (2, window)).mean(axis=1)
    trend = (
        f"The mean objective was {np.mean(returns[:3]):.4g} at first, and {earlier:.4g} and then "
        f"{recent:.4g} in the last two windows of {window} iterations."
    )
    slowdown = trigger.slowdown + trigger.budget_slowdown * budget.progress
    if not has_slowed(returns, 1.0, window, slowdown):
        reason = f"ASA waits until a window adds at most {slowdown:.0%} of the total gain"
    elif not has_slowed(returns, 0.0, window, slowdown):
        reason = (
            "The total gain is within 4 times the noise between iterations, so an attempt needs "
            "both a success rate of 90% and a candidate sequence"
        )
    else:
        reason = "No check found both a slowdown and a candidate sequence while steps remained"
    return (
        f"{trend} {reason}. {_RAISE_LENGTH}, or choose the time with asa.trigger=fixed and "
        "asa.trigger_at."
    )


def make_memory_hint(mean_objectives: Sequence[float], batch: TransitionBatch) -> str | None:
    """Return the summary's `memory_hint`, if the run did not improve and history is informative.

    Args:
        mean_objectives: The mean objective of each batch of a policy without memory.
        batch: The last of those batches, with raw observations.
    """
    if len(mean_objectives) < 2 * _COMPARED_BATCHES:
        return None
    first, last = mean_objectives[:_COMPARED_BATCHES], mean_objectives[-_COMPARED_BATCHES:]
    if np.mean(last) - np.mean(first) > batch.compute_objective_returns().std():
        return None
    if (dependence := measure_history_dependence(batch)) is None:
        return None
    return (
        "The objective rose by no more than its standard deviation across episodes. In the last "
        f"batch, the observation from {dependence.lag} decision{'s' * (dependence.lag > 1)} "
        f"earlier removed {dependence.error_reduction:.0%} of the error in predicting the "
        f"{dependence.target} from the current one. Try --set top.memory=true."
    )
