"""`build --part`: one share of a cell's CUDA files, compiled into the cache."""
