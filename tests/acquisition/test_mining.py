from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import make_transition_batch

from asa_garage.acquisition.candidate import Candidate, compute_null_count, measure_sequence
from asa_garage.acquisition.decision_log import DecisionLog, find_occurrences
from asa_garage.acquisition.proposers.miner import SequenceMiner
from asa_garage.acquisition.proposers.scores import FScore, Savings
from asa_garage.acquisition.proposers.trie import PathTrie
from asa_garage.acquisition.triggers import AtIterations, Plateau, ScoreJump, Situation
from asa_garage.envs.batch import SUCCEEDED, TERMINATED, TRUNCATED
from asa_garage.policies.normalizer import Normalizer

EPISODES = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=40), min_size=1, max_size=30)


def get_values_by_sequence(trie, column):
    return {trie.get_sequence(node): column[node] for node in range(1, len(column))}


@given(EPISODES, st.integers(1, 7))
def test_the_trie_equals_a_brute_force_count(episodes, max_length):
    counts = Counter(
        tuple(episode[start : start + length])
        for episode in episodes
        for length in range(1, max_length + 1)
        for start in range(len(episode) - length + 1)
    )
    text = " ".join("".join(map(str, episode)) for episode in episodes)
    disjoint = {sequence: text.count("".join(map(str, sequence))) for sequence in counts}
    skill_indices, lengths = np.concatenate(episodes), np.array([*map(len, episodes)])

    by_batch, by_decision = PathTrie(max_length), PathTrie(max_length)
    by_batch.insert_episodes(skill_indices, lengths)
    for episode in episodes:
        for skill in episode:
            by_decision.insert(skill)
        by_decision.end_episode()
    for trie in (by_batch, by_decision):
        assert get_values_by_sequence(trie, trie.counts) == counts
        assert get_values_by_sequence(trie, trie.disjoint_counts) == disjoint
    for sequence in list(counts)[-5:]:
        assert len(find_occurrences(sequence, skill_indices, lengths, False)) == counts[sequence]
        assert len(find_occurrences(sequence, skill_indices, lengths, True)) == disjoint[sequence]


def test_null_count_matches_a_worked_value():
    # Eq. 4.3: (10 + 6 - 2 x 3 + 2) windows, each with a probability of (1/2)^3.
    assert compute_null_count(3, np.array([10, 6]), skill_count=2) == 12 / 8


def test_episodes_shorter_than_the_sequence_add_no_negative_count():
    assert compute_null_count(5, np.array([1, 1, 1, 6]), skill_count=2) == 2 / 32


def test_f_score_counts_a_sequence_that_ends_the_episode():
    log = DecisionLog.from_batch(make_transition_batch([[1, 0, 1], [0, 1], [0]]))
    best = FScore(min_length=2, max_length=2, min_count=1).rank(log, skill_count=2)[0]
    assert (best.sequence, best.count, best.score) == ((0, 1), 2, pytest.approx(2 / (3 / 4)))


def test_savings_match_worked_values():
    episodes = make_transition_batch([[0, 1, 1, 1, 1, 1]], durations=[5, 3, 3, 3, 3, 3])
    candidate = measure_sequence((1, 1), DecisionLog.from_batch(episodes), skill_count=2)
    assert (candidate.count, candidate.mean_steps) == (4, 6)
    assert (candidate.decisions_saved, candidate.steps_covered) == (2 / 6, 12 / 20)
    ranked = Savings(2, 2, min_count=2, max_steps=200).rank(
        DecisionLog.from_batch(episodes), skill_count=2
    )
    assert [candidate.score for candidate in ranked] == [pytest.approx((2 / 6 + 12 / 20 / 2) / 2)]


def test_savings_ignore_failed_episodes_loops_and_long_sequences():
    status = [TERMINATED | SUCCEEDED, TRUNCATED]
    observations = [[0], [1], [0], [2], [3], [4], [5], [6], [7], [8], [9]]
    episodes = make_transition_batch(
        [[1, 1, 0, 0], [2] * 5],
        observations=observations,
        status=status,
        durations=[1, 1, 1, 9] + [1] * 5,
    )
    ranked = Savings(2, 2, min_count=1, max_steps=5).rank(
        DecisionLog.from_batch(episodes), skill_count=3
    )
    assert [candidate.sequence for candidate in ranked] == [(1, 0)]


def test_candidate_state_round_trips_and_its_record_names_the_skills():
    candidate = Candidate((1, 0), 7, 1.5, 0.25, 0.5, 4.0, 0.0, 0.3, ((1, 0), (0, 0)))
    assert Candidate.from_state(candidate.get_state()) == candidate
    assert candidate.to_record(["a", "b"]) == {
        "sequence": ["b", "a"],
        "count": 7,
        "f_score": 1.5,
        "decisions_saved": 0.25,
        "steps_covered": 0.5,
        "mean_steps": 4.0,
        "loops": 0.0,
        "score": 0.3,
        "members": [["b", "a"], ["a", "a"]],
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episode_lengths": np.array([2, 2])}, "sum to the decision count"),
        ({"episode_lengths": np.array([4, -1])}, "must be positive"),
        ({"rewards": np.zeros(2)}, "sum to the decision count"),
        ({"skill_indices": np.zeros(3)}, "must be integers"),
    ],
)
def test_an_inconsistent_decision_log_is_rejected(changes, message):
    state = DecisionLog.from_batch(make_transition_batch([[0, 1], [1]])).get_state()
    with pytest.raises(ValueError, match=message):
        DecisionLog.from_state(state | changes)


def test_miner_compares_observations_under_the_normalizer_at_sampling_time():
    hides_second_feature = Normalizer(np.zeros(2, np.float32), np.float32([1, np.inf]))
    env = SimpleNamespace(skills=[None, None], normalizer=hides_second_feature)
    miner = SequenceMiner(FScore(2, 2, min_count=1), env)
    batch = make_transition_batch([[0, 1]], observations=[[0, 5], [1, 6], [0, 7]])
    miner(batch)
    env.normalizer = Normalizer.identity(2)
    miner(batch)
    assert [miner.rank_candidates(age)[0].loops for age in (0, 1)] == [0, 1]
    miner.clear()
    assert (miner.rank_candidates(), miner.mine_family(2)) == ([], None)


def make_situation(returns, latest=((0, 1), 0.3), previous=((0, 1), 0.3), **changes):
    def rank_candidates(age):
        sequence, score = (latest, previous)[age]
        return [Candidate(sequence, 10, 1, 0.1, 0.1, 5, 0, score)]

    fields = {"success_rate": 0.0, "quiet_for": 40, "failed": set(), "failures_in_a_row": 0}
    return Situation(len(returns), returns, candidates=rank_candidates, **fields | changes)


PLATEAU_RETURNS = [*np.linspace(0, 1, 20), *[1.0] * 20]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_plateau_fires_once_learning_slows_at_any_scale_of_reward(scale):
    assert Plateau().shortlist(make_situation([scale * value - 7 for value in PLATEAU_RETURNS]))


@pytest.mark.parametrize(
    "situation",
    [
        make_situation(np.linspace(0, 1, 40)),
        make_situation([0.0] * 40),
        make_situation(np.random.default_rng(0).normal(size=40)),
        make_situation(PLATEAU_RETURNS, previous=((1, 0), 0.3)),
        make_situation(PLATEAU_RETURNS, latest=((0, 1), 0.01)),
        make_situation(PLATEAU_RETURNS, failed={(0, 1)}),
        make_situation(PLATEAU_RETURNS, failures_in_a_row=2, quiet_for=10),
        make_situation(PLATEAU_RETURNS, affordable=False),
    ],
    ids=[
        "learning",
        "no reward",
        "noise",
        "unstable",
        "low score",
        "failed",
        "backing off",
        "unaffordable",
    ],
)
def test_plateau_does_not_fire(situation):
    assert Plateau().shortlist(situation) == []


def test_thesis_triggers_fire_on_a_score_jump_and_at_fixed_iterations():
    def is_fired(latest, previous):
        return bool(ScoreJump().shortlist(make_situation([], ((0,), latest), ((0,), previous))))

    assert [is_fired(3, 2), is_fired(2.9, 2), is_fired(1.9, 1)] == [True, False, False]
    assert [bool(AtIterations([2]).shortlist(make_situation([0] * n))) for n in (1, 2)] == [
        False,
        True,
    ]
