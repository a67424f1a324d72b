"""Programs that run in a cell's own Python, which may be as old as 3.9."""
