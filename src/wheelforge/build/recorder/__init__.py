"""Recording which files of this machine a build reads, by tracing its system calls."""
