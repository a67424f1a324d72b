"""Package indexes: the user's settings, the client, and the wheels and sdists that requirements mean."""
