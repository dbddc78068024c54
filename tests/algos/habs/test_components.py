import numpy as np
import pytest
from pydantic import ValidationError

from asa_garage.algos.habs.abstraction import Abstraction
from asa_garage.algos.habs.classifier import Classifier, LazyClassifier
from asa_garage.algos.habs.construction import ConstructedAbstraction
from asa_garage.algos.habs.settings import ConstructionSettings, SubpolicySettings
from asa_garage.algos.habs.views import (
    ObservationLayout,
    make_absolute_frames,
    make_relative_frames,
    make_top_view,
)
from asa_garage.core.errors import AsaError
from asa_garage.policies.normalizer import Normalizer

NORTH, EAST, SOUTH, WEST = np.array([[-1.0, 0], [0, 1], [1, 0], [0, -1]])


def make_direction(degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def make_classifier(classifier_class, count=4, rate=0.1):
    return classifier_class(count, 2, rate, np.random.default_rng(0))


def test_the_nearest_prototype_is_selected_and_updated():
    original = make_classifier(Classifier, 2, rate=0.5)
    original.prototypes[:] = make_direction(0), make_direction(180)
    assert original.assign_behavior(make_direction(60), acting_index=1) == 0
    np.testing.assert_allclose(
        original.prototypes, [make_direction(30), make_direction(180)], atol=1e-12
    )


def test_the_original_classifier_can_leave_a_subpolicy_unassigned():
    original = make_classifier(Classifier, rate=0.01)
    original.prototypes[:] = [make_direction(degrees) for degrees in (45, 170, 225, 280)]
    for behavior in [NORTH, EAST, SOUTH, WEST] * 50:
        original.assign_behavior(behavior, acting_index=2)
    assert original.assignment_counts.tolist() == [100, 50, 0, 50]


def test_a_new_behavior_is_assigned_to_the_acting_or_an_unassigned_subpolicy():
    lazy = make_classifier(LazyClassifier)
    events = [(SOUTH, 2), (SOUTH, 1), (EAST, 2), (NORTH, 3), (WEST, 3), (make_direction(80), 1)]
    assert [lazy.assign_behavior(*event) for event in events] == [2, 2, 0, 3, 1, 0]
    np.testing.assert_allclose(
        lazy.prototypes, [make_direction(85), WEST, SOUTH, NORTH], atol=1e-12
    )


def test_prototypes_converge_to_the_means_of_noisy_behaviors():
    lazy, rng = make_classifier(LazyClassifier, 3, rate=0.01), np.random.default_rng(1)
    for step in range(900):
        lazy.assign_behavior(
            make_direction(120 * step + rng.uniform(-25, 25)), acting_index=step % 3
        )
    np.testing.assert_allclose(
        lazy.prototypes, [make_direction(120 * k) for k in range(3)], atol=0.05
    )


def make_abstraction(**settings):
    construction_settings = ConstructionSettings(side=0.5, least_side=0.1, evidence=3, **settings)
    abstraction = ConstructedAbstraction(np.array([20.0, 40.0]), 2, construction_settings)
    assert abstraction.record_positions(np.array([[5.0, 10.0]]))
    return abstraction


def get_corners(abstraction):
    return np.hstack([abstraction.lows, abstraction.highs]).tolist()


def record_outcomes(abstraction, outcomes):
    return [
        abstraction.record_outcome(0, index, np.array([end], float), exited)
        for index, end, exited in outcomes
    ]


def test_visited_cells_become_abstract_states():
    abstraction = make_abstraction()
    assert not abstraction.record_positions(np.array([[1.0, 19.0], [9.0, 1.0]]))
    assert abstraction.record_positions(np.array([[9.0, 21.0], [8.0, 22.0], [-1.0, 5.0]]))
    assert get_corners(abstraction) == [[0, 0, 10, 20], [-10, 0, 0, 20], [0, 20, 10, 40]]


def test_a_state_splits_between_the_timeout_and_exit_positions():
    abstraction = make_abstraction()
    changes = record_outcomes(abstraction, [(1, [9, 4], False), (1, [10, 12], True)] * 3)
    assert changes == [False] * 5 + [True]
    assert get_corners(abstraction) == [[0, 0, 10, 8], [0, 8, 10, 20]]


@pytest.mark.parametrize(
    "outcomes",
    [
        pytest.param([(1, [9, 4], False)], id="only timeouts"),
        pytest.param([(0, [9, 4], False), (1, [10, 12], True)], id="different subpolicies"),
        pytest.param([(1, [9, 11], False), (1, [10, 12], True)], id="nearby positions"),
        pytest.param([(1, [9, 1], False), (1, [10, 6], True)], id="below least_side"),
    ],
)
def test_a_state_does_not_split_without_evidence_of_an_obstacle(outcomes):
    abstraction = make_abstraction()
    assert not any(record_outcomes(abstraction, outcomes * 9))
    assert get_corners(abstraction) == [[0, 0, 10, 20]]


def test_construction_stops_at_max_states():
    abstraction = make_abstraction(max_states=2)
    abstraction.record_positions(np.array([[15.0, 10.0], [25.0, 10.0]]))
    assert not any(record_outcomes(abstraction, [(1, [9, 4], False), (1, [10, 12], True)] * 3))
    assert len(abstraction.lows) == 2


def test_the_exit_direction_points_out_of_the_box():
    boxes = Abstraction.from_boxes([([0, 0], [4, 4]), ([0, 5], [4, 9])], 2)
    np.testing.assert_allclose(boxes.compute_exit_direction(0, np.array([3.5, 5.0])), EAST)
    np.testing.assert_allclose(boxes.compute_exit_direction(0, np.array([7.0, 8.0])), [0.6, 0.8])


def test_network_inputs_of_each_level():
    # The observation is a flag, then a position from 0 to 20.
    layout = ObservationLayout(
        [1], Normalizer(np.array([0.5, 10], np.float32), np.array([0.5, 10], np.float32))
    )
    boxes = Abstraction.from_boxes([([0], [4]), ([10], [20])], 1)
    observations = np.array([[1, 3], [0, 6], [0, 8], [1, 20]], np.float32)
    absolute, relative = make_absolute_frames(layout, boxes), make_relative_frames(layout, boxes)
    states = relative.find_states(observations)
    assert states.tolist() == [0, 0, 1, 1]
    for inputs, positions in [
        (absolute.normalize(observations, states), [-0.7, -0.4, -0.2, 1]),
        (relative.normalize(observations, states), [0.5, 2, -1.4, 1]),
        (make_top_view(layout, boxes)(observations), [-0.8, -0.8, 0.5, 0.5]),
    ]:
        np.testing.assert_allclose(inputs.T, [[1, -1, -1, 1], positions], rtol=1e-6)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([([0, 0], [1, 1]), ([2], [3])], "Box 2 .* 2 values"),
        ([([1, 1], [0, 2]), ([2, 2], [3, 3])], "Box 1 .* lowest"),
        ([([0, 0], [1, 1])], "two or more"),
        ([([0, 0], [1, 1])] * 2, "unique center"),
    ],
)
def test_invalid_boxes_raise_descriptive_errors(boxes, message):
    with pytest.raises(AsaError, match=message):
        Abstraction.from_boxes(boxes, 2)


def test_overriding_a_default_keeps_the_constraints():
    with pytest.raises(ValidationError, match="less than 1"):
        SubpolicySettings(discount=1.5)
