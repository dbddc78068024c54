"""The environment whose actions are skills, rollouts, evaluation and prediction."""
