"""Finding what is installed from its files alone. Nothing of the environment is imported or run."""
