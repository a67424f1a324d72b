"""The staged copy against the user's clean checkout, on generated trees."""
