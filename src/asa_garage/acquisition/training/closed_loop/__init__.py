"""The closed-loop trainer: clone the hierarchy, then improve the clone by RL on the task."""
