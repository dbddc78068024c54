import akro
import numpy as np
import pytest
from garage import EnvSpec
from toys import make_transition_batch

from asa_garage import AsaError
from asa_garage.acquisition import integration
from asa_garage.acquisition.integration import SCHEMES, IntegrationContext, Rehearsal
from asa_garage.acquisition.probation import ControlBranchTest
from asa_garage.learners.factory import make_learner
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.fitting import predict

# One weight and the bias of each of three skills.
LAYER = np.array([[1.0, 2.0, 6.0], [-3.0, -1.0, -2.0]])
BATCH = make_transition_batch([[0, 0, 2, 1], [1, 0, 0, 2]])
PREFERENCES = np.array([[0.5, 0.5, 0], *[[0, 0, 1]] * 4, [1, 0, 0], *[[0, 0, 1]] * 2])


def make_context(sequence=(0, 0, 2), success_rate=1.0, seed=0):
    return IntegrationContext(
        sequence, success_rate, BATCH, PREFERENCES, np.random.default_rng(seed)
    )


def test_random_units_have_the_mean_and_std_of_the_old_units():
    units = np.array(
        [integration.make_random_unit(LAYER, make_context(seed=seed)) for seed in range(3000)]
    )
    assert units.mean(axis=0) == pytest.approx([3, -2], abs=0.15)
    assert units.std(axis=0) == pytest.approx([np.sqrt(14 / 3), np.sqrt(2 / 3)], rel=0.05)


def test_other_schemes_match_worked_values():
    assert integration.make_bias_boosted_unit(LAYER, make_context())[-1] == -1 + (-1 - -3)
    assert integration.make_start_states_unit(LAYER, make_context()) == pytest.approx([1.25, -2.5])
    assert integration.make_first_skill_unit(LAYER, make_context()) == pytest.approx(
        [1, -3], abs=0.05
    )
    assert integration.make_all_skills_unit(LAYER, make_context()) == pytest.approx([8 / 3, -8 / 3])
    # Lambda is 0.01^(1/2), so the three skills weigh 1, 0.1 and 0.01.
    smoothed = [(1.1 * 1 + 0.01 * 6) / 1.11, (1.1 * -3 + 0.01 * -2) / 1.11]
    assert integration.make_smoothed_skills_unit(LAYER, make_context()) == pytest.approx(smoothed)


def test_an_informed_scheme_needs_a_sequence():
    with pytest.raises(AsaError, match="needs the sequence"):
        integration.make_all_skills_unit(LAYER, make_context(sequence=()))


def make_spec(action_count):
    return EnvSpec(akro.Box(-np.inf, np.inf, (1,)), akro.Discrete(action_count), 10)


@pytest.mark.parametrize("hidden_sizes", [(), (7,), (5, 3, 9)])
def test_thesis_schemes_preserve_the_old_logits(hidden_sizes):
    old = make_learner("trpo", make_spec(3), hidden_sizes, TRPOSettings(), seed=1)
    before = predict(old.actor().network, BATCH.observations)
    resized = old.resized(make_spec(4))
    for name in SCHEMES.keys() - {"rehearsal"}:
        SCHEMES[name].integrate(resized, make_context())
        after = predict(resized.actor().network, BATCH.observations)
        assert after[:, :3] == pytest.approx(before, abs=1e-6)
        assert after[:, 3].any()


def test_rehearsal_gives_the_sequences_starts_to_the_new_skill():
    targets = Rehearsal(start_probability=0.9, min_probability=0).compute_targets(make_context())
    assert targets[0] == pytest.approx([0.05, 0.05, 0, 0.9])
    assert targets[1] == pytest.approx([0, 0, 1, 0])
    assert Rehearsal(min_probability=0).compute_targets(make_context(sequence=()))[
        :, -1
    ] == pytest.approx([1 / 4] * 8)

    batch = make_transition_batch([[0, 0, 2, 1], [1, 0, 0, 2]], observations=np.eye(10))
    resized_spec = EnvSpec(akro.Box(-np.inf, np.inf, (10,)), akro.Discrete(4), 10)
    resized = make_learner("trpo", resized_spec, (16,), TRPOSettings(), seed=1)
    resized.fit_preferences(batch, targets)
    assert resized.preferences(batch) == pytest.approx(targets, abs=0.02)


def test_logit_bias_is_reversible():
    learner = make_learner("trpo", make_spec(3), (4,), TRPOSettings(), seed=1)
    before = learner.preferences(BATCH)
    integration.add_logit_bias(learner, np.log(2))
    odds = [each[:, 2] / each[:, 0] for each in (before, learner.preferences(BATCH))]
    assert odds[1] == pytest.approx(2 * odds[0], rel=1e-5)
    integration.add_logit_bias(learner, -np.log(2))
    assert learner.preferences(BATCH) == pytest.approx(before, abs=1e-6)


@pytest.mark.parametrize(
    ("difference", "usage", "keep"),
    [(0.5, 0.2, True), (0.5, 0.0, False), (0.0, 0.2, False), (-1, 0.2, False)],
)
def test_probation_requires_improvement_and_usage(difference, usage, keep):
    rng = np.random.default_rng(0)
    control = [rng.normal(size=50) for _ in range(4)]
    treatment = [np.roll(returns, 1)[:50] + difference for returns in control]
    assert ControlBranchTest(10).judge(treatment, control, usage).keep is keep


def test_rounding_error_is_not_an_improvement_on_probation():
    control = [np.full(50, -126.6)] * 4
    treatment = [each + 1e-13 for each in control]
    assert not ControlBranchTest(4).judge(treatment, control, usage=0.9).keep
    assert ControlBranchTest(4).judge([each + 1e-3 for each in control], control, usage=0.9).keep
