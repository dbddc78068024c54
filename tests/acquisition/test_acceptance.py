import itertools
from dataclasses import replace

import numpy as np
import pytest
from acquisition.contexts import CyclicActor, make_candidate, make_context
from toys import Dial, dial, make_transition_batch

from asa_garage import Skill
from asa_garage.acquisition.acceptance import Comparison, SkillSubstitution
from asa_garage.acquisition.probation import compute_probation_length
from asa_garage.acquisition.training.context import SkillResult, TrainedCandidate
from asa_garage.acquisition.training.selection import run_acceptance_test


def compare_returns(treatment, control):
    batches = (make_transition_batch([[0]] * len(each), each) for each in (treatment, control))
    return Comparison.from_episodes(*batches)


def test_comparison_matches_hand_computed_values():
    significant = compare_returns([11, 23, 32], [10, 20, 30])
    assert significant.to_record() == {
        "episodes": 3,
        "gain": pytest.approx(2),
        "error": pytest.approx(1 / np.sqrt(3)),
        "returns": [22, 20],
        "steps": [1, 1],
    }
    assert significant.is_significant
    assert not compare_returns([10, 26, 30], [10, 20, 30]).is_significant
    assert not compare_returns([1, 1], [1, 1]).is_significant
    comparisons = None, significant, replace(significant, standard_error=0)
    assert [compute_probation_length(10, each) for each in comparisons] == [10, 7, 4]


@pytest.mark.parametrize(("was_significant", "round_count"), [(True, 3), (False, 1)])
def test_only_a_candidate_that_was_significant_gets_further_rounds(was_significant, round_count):
    context = make_context(Dial, dial().skills, CyclicActor(0), max_decisions=8, allowance=4000)
    # In every round the mean difference is positive, and small relative to its standard error.
    batches = itertools.cycle(
        [make_transition_batch([[0]] * 2, rewards) for rewards in ([9, -8], [0, 0])]
    )
    context = replace(context, collect=lambda *_: next(batches))
    result = SkillResult(make_candidate(0, 0), Skill.from_actions("new", [1]), None, "")
    in_training = Comparison(9, 1.0, 0.1 if was_significant else 1.0, (0, 0), (0, 0))
    trained = TrainedCandidate(result, context.actor, SkillSubstitution([0]), 1.0, in_training)
    comparison = run_acceptance_test(context, trained, 2)
    assert comparison.episode_count == 2 * round_count and not comparison.is_significant
