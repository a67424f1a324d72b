"""Checking distributions together: an installed environment, or the wheels of a requirements file."""
