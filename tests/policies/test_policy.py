import numpy as np
import pytest

from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy

# Prefers action 1 where the normalized input is positive, which is above a raw value of 10.
POLICY = Policy(
    NetworkActor(pack_network([np.array([[0.0, 0.1]]), np.zeros(2)])),
    Normalizer(np.float32([10]), np.float32([2])),
)


def test_a_policy_normalizes_raw_observations_and_round_trips_through_its_record():
    greedy, lanes = POLICY.make_greedy(), np.arange(2)
    for policy in (greedy, Policy.from_record(greedy.to_record(), 1)):
        assert policy.act(lanes, np.float32([[9], [11]]), lanes)[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("sizes", [(2, 2, False), (1, 3, False), (1, 2, True)])
def test_other_sizes_are_refused(sizes):
    POLICY.check_sizes(1, 2, False)
    with pytest.raises(ValueError, match="the policy"):
        POLICY.check_sizes(*sizes)
