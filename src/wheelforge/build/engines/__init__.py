"""The two ways to run a build: in Docker, and on this machine."""
