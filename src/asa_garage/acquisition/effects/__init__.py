"""Effect skills: one for each subgoal, learned off-policy from every step."""
