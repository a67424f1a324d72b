"""Programs that run without wheelforge in a cell's own Python, which may be as old as 3.9."""
