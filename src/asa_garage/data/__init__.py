"""Raw transitions: batches of trajectories, and the replay buffer."""
