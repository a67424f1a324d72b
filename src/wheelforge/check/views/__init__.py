"""The results of `check` and `inspect` as documents and as JSON."""
