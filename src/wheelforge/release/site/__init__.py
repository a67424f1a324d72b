"""A static package index, with a channel for each CUDA version, torch and SM set."""
