"""Policy and value learners. They are independent of ASA and of the task."""
