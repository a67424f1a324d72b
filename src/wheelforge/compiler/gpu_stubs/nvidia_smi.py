"""nvidia-smi for the GPUs in WHEELFORGE_GPUS. It lists them, and tells their compute capabilities."""

import argparse
import os
import sys

_NO_SUCH_GPU = 6
_NO_DRIVER = 9
_FIELDS = ("index", "count", "name", "uuid", "compute_cap")
_ALIASES = {"gpu_name": "name", "gpu_uuid": "uuid"}


def describe_gpus() -> list[dict[str, str]]:
    """Return each GPU's fields, as `--query-gpu` names them."""
    numbers = [int(word) for word in os.environ.get("WHEELFORGE_GPUS", "").split(",") if word]
    gpus = []
    for index, sm in enumerate(numbers):
        gpu = {
            "index": str(index),
            "count": str(len(numbers)),
            "name": f"NVIDIA sm_{sm}",
            "uuid": f"GPU-00000000-0000-0000-0000-{sm:012}",
            "compute_cap": f"{sm // 10}.{sm % 10}",
        }
        gpus.append(gpu)
    return gpus


def print_csv(gpus: list[dict[str, str]], fields: list[str], options: list[str]) -> None:
    if "noheader" not in options:
        print(", ".join(fields))
    for gpu in gpus:
        print(", ".join(gpu[field] for field in fields))


def print_details(gpus: list[dict[str, str]]) -> None:
    print(f"Attached GPUs : {len(gpus)}")
    for gpu in gpus:
        print(f"GPU {gpu['index']}\n    Product Name : {gpu['name']}\n    GPU UUID : {gpu['uuid']}")


def main(*words: str) -> int:
    parser = argparse.ArgumentParser(prog="nvidia-smi", allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-q", "--query", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("--query-gpu", default="")
    parser.add_argument("--format", default="csv")
    asked, other_words = parser.parse_known_args(words)

    fields = [_ALIASES.get(field, field) for field in asked.query_gpu.replace(",", " ").split()]
    if unknown := [*other_words, *(field for field in fields if field not in _FIELDS)]:
        print(
            f"NVIDIA-SMI has failed: a build is told compute capabilities alone, not {' '.join(unknown)}",
            file=sys.stderr,
        )
        return _NO_DRIVER
    gpus = describe_gpus()
    if asked.id:
        gpus = [gpu for gpu in gpus if {gpu["index"], gpu["uuid"]} & set(asked.id.split(","))]
    if not gpus:
        print("No devices were found")
        return _NO_SUCH_GPU
    if fields:
        print_csv(gpus, fields, asked.format.replace(",", " ").split())
    elif asked.query:
        print_details(gpus)
    else:
        for gpu in gpus:
            print(f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
