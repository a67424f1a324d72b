"""Generated environments, in which the model of the loader must agree with the real one."""
