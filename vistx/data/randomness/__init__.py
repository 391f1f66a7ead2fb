"""Seed the random generators of the user's code, and put them back as they were."""
