"""The two readers of device code: the native one, and NVIDIA's cuobjdump."""
