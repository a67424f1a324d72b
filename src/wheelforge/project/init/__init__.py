"""Writing a first matrix from what a project's files say."""
