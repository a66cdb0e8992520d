"""Measuring what a defense is worth: attacks × strengths × threat models, with self-checks."""
