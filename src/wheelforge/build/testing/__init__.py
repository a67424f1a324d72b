"""Testing an installed wheel, after a build or on a GPU."""
