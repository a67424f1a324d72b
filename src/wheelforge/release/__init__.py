"""What happens to finished wheels: the gate, the diff and the package index."""
