"""Skill trainers: each makes a skill for a candidate sequence."""
