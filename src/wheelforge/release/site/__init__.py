"""The site that `wheelforge index` writes: a static package index for each CUDA, torch and SM set."""
