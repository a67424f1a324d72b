"""What stands between a build and its compilers: the launcher, its cache and what it reports."""
