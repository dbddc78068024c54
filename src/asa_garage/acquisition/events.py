"""Record each stage of skill acquisition as a structured event, and log it."""

from collections.abc import Sequence
from typing import Any

from asa_garage.acquisition.acceptance import AcceptanceResult
from asa_garage.acquisition.candidate import Candidate, format_sequence
from asa_garage.acquisition.probation import ProbationResult, ProbationState
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.acquisition.training.context import SkillResult
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.learners.logs import log_message

_MAX_LISTED_CANDIDATES = 8


class EventLog:
    """Appends events to `state.events`, and logs their text.

    Every event has `iteration`, `total_steps`, `kind` and `text`, and further keys by kind. `text`
    is for display only.

    Args:
        env: The environment that counts steps and names the skills.
        state: The state that holds the events.
    """

    def __init__(self, env: HierarchizedEnv, state: AcquisitionState) -> None:
        self._env, self._state = env, state

    def log_shortlist(self, shortlist: Sequence[Candidate]) -> None:
        """Log a `found` event for a non-empty shortlist, which is ordered best first."""
        best, names = shortlist[0], self._env.batch.skill_names
        records = [candidate.to_record(names) for candidate in shortlist[:_MAX_LISTED_CANDIDATES]]
        sequence = format_sequence(records[0]["sequence"], records[0]["members"])
        text = (
            f"Found {len(shortlist)} candidate{'s' * (len(shortlist) > 1)}. The best, {sequence}, "
            f"occurs {best.count} times and would save {best.decisions_saved:.0%} of decisions."
        )
        self._log_event("found", text, candidates=records)

    def log_training(self, attempt_name: str, result: SkillResult) -> None:
        """Log a `trained` event, or a `failed` one under `attempt_name` if there is no skill."""
        origin, skill = result.get_origin(self._env.batch), result.skill
        outcome = f"Made {skill.name}" if skill else "Gave up on a skill"
        sequence = format_sequence(origin["sequence"], origin["family"])
        self._log_event(
            "trained" if skill else "failed",
            f"{outcome} for {sequence}, in {result.primitive_steps:,} steps: {result.note}.",
            name=skill.name if skill else attempt_name,
            reason=result.note,
            **origin,
        )

    def log_search(
        self,
        description: str,
        acceptance: AcceptanceResult | None,
        *,
        source: str,
        solution_count: int,
        prior_agent: str | None,
        primitive_steps: int,
    ) -> None:
        """Log a `searched` event.

        Args:
            description: How the solutions were obtained, as a sentence with no full stop.
            acceptance: The test of the policy cloned from them, or None if there was none.
            source: "search" or "demonstrations".
            solution_count: The number of solutions that were available for cloning.
            prior_agent: The name of the library agent that initialized the search, if any.
            primitive_steps: The steps of the search and of the test.
        """
        if acceptance:
            outcome = "The top policy adopts it" if acceptance.accepted else "That is no clear gain"
            description += f". With a clone of the solutions, {acceptance.comparison}. {outcome}"
        self._log_event(
            "searched",
            f"{description} ({primitive_steps:,} steps).",
            primitive_steps=primitive_steps,
            passed=acceptance is not None and acceptance.accepted,
            comparison=acceptance and acceptance.comparison.to_record(),
            source=source,
            solution_count=solution_count,
            prior_agent=prior_agent,
        )

    def log_addition(self, name: str, sequence: list[str], success_rate: float | None) -> None:
        """Log an `added` event for a skill that replaces the skills named in `sequence`."""
        text = f"Added {name} to the top policy."
        self._log_event("added", text, name=name, sequence=sequence, success_rate=success_rate)

    def log_effect(self, name: str) -> None:
        """Log an `effect` event for a new effect, whose skill is called `name`."""
        self._log_event("effect", f"Found an effect, and began a skill for it: {name}.", name=name)

    def log_probation(
        self, names: Sequence[str], result: ProbationResult, probation: ProbationState, usage: float
    ) -> None:
        """Log a `kept` or a `removed` event for each skill of a completed probation.

        Args:
            names: The skills that were tested together.
            result: The decision on them.
            probation: The returns of both branches.
            usage: Their fraction of the last batch's decisions.
        """
        kind = "kept" if result.keep else "removed"
        suffix = f" Those figures are for {' and '.join(names)} together." * (len(names) > 1)
        for name in names:
            self._log_event(
                kind,
                f"{kind.capitalize()} {name}: {result.reason}.{suffix}",
                name=name,
                with_skill=[float(returns.mean()) for returns in probation.treatment_returns],
                without_skill=[float(returns.mean()) for returns in probation.control_returns],
                reason=result.reason,
                tested_skills=list(names),
                usage=usage,
            )

    def _log_event(self, kind: str, text: str, **fields: Any) -> None:
        self._state.events.append(
            {
                "iteration": self._state.iteration,
                "total_steps": self._env.batch.steps_taken,
                "kind": kind,
                "text": text,
                **fields,
            }
        )
        log_message(text)
