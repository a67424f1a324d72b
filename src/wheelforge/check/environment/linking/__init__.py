"""Whether the libraries of an environment fit one another, as the loader would link them."""
