"""A model of glibc's dynamic loader, and of how Python packages drive it. It runs nothing."""
