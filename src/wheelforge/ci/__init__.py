"""The nox sessions that a project's noxfile imports."""
