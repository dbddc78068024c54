"""Action-value learners: double DQN and advantage learning, alone or under HABS and ASA."""
