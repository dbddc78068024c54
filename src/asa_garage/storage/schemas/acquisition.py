"""The parts of ASA's state that belong to skill acquisition."""

from asa_garage.storage.schemas.base import Array, Record
from asa_garage.storage.schemas.events import AddedSkill, CandidateStatistics, Event
from asa_garage.storage.schemas.learners import LearnerState


class DecisionLogState(Record):
    """The decisions of one batch. Equal observations have equal ids."""

    skill_indices: Array
    durations: Array
    rewards: Array
    observation_ids: Array
    next_observation_ids: Array
    episode_lengths: Array
    good_episode_mask: Array


class MinerState(Record):
    """The most recent batches, latest first."""

    batches: list[DecisionLogState]


class IndexedCandidate(CandidateStatistics):
    """A candidate whose skills are given by index."""

    sequence: list[int]
    members: list[list[int]]


class RewardMonitorState(Record):
    """The statistics that decide whether to search."""

    has_library: bool
    baseline_return: float | None
    primitive_steps: int
    episode_count: int
    baseline_episode_count: int
    has_enough_data: bool
    step_reward: float
    best_return: float
    time_limit: int
    mostly_fails: bool
    always_fails: bool
    constant_cost_batches: int


class AcquisitionRecord(Record):
    """The history of batches and attempts, and the attempt that is due next."""

    iteration: int
    mean_returns: Array
    skill_usage: Array
    skill_counts: Array
    mean_episode_steps: float
    batch_episode_count: int
    mean_decision_steps: float
    wasted_steps: int
    last_failure_steps: int
    search_due: bool
    next_search_step: int
    reward_monitor: RewardMonitorState
    shortlist: list[IndexedCandidate]
    generated_name_count: int
    last_attempt_iteration: int
    failed_sequences: list[list[int]]
    consecutive_failures: int
    fade_iterations_left: int
    skills_added: list[AddedSkill]
    events: list[Event]


class ProbationRecord(Record):
    """A probation in progress: episode returns by iteration, and the control branch's learner."""

    control_returns: list[Array]
    treatment_returns: list[Array]
    control_learner_state: LearnerState
    primitive_steps: int
    skill_count: int
