"""Programs that run in a test's own Python, without wheelforge."""
