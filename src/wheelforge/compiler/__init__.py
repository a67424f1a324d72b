"""What stands between a build and its compilers. Nothing here knows how a build is run.

| Module | Job |
|---|---|
| `launcher` | Runs inside the build, as its `nvcc` and `gcc` |
| `journal` | Reads what the launcher noted |
| `targets` | `force-targets`, and the early stop for a missing target |
| `parts` | `build --part` |
| `profile` | `build --profile` |
| `cache` | The compiler cache's folder, `cache export` and `cache import` |
| `remote` | The compiler cache's remote storage |
| `simulated_gpus`, `gpu_stubs` | The GPUs that a build sees |
"""
