"""The GitHub workflow and its job matrix."""
