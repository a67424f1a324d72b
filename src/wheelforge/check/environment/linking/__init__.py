"""Checking that an environment's libraries fit one another, by resolving them without loading them."""
