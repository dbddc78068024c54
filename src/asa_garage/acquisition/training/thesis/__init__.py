"""The thesis's trainer: RL from random weights, with a reward for reaching an end region."""
