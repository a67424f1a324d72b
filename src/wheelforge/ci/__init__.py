"""nox sessions, the GitHub workflow and its job matrix."""
