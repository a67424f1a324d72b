"""`build --profile`: where a build's time and memory went, and what later builds make of that."""
