"""Files that run inside a build, where wheelforge cannot be imported."""
