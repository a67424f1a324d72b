"""Small unpacked wheels for the tests of wheelforge.wheel."""

TAG = "cp312-cp312-manylinux_2_28_x86_64"


def make_tree(folder, files=(), *, name="My.Lib", version="1.0", headers="", body="", tags=(TAG,)):
    dist_info = f"my_lib-{version}.dist-info"
    metadata = f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n{headers}\n{body}"
    everything = {
        f"{dist_info}/METADATA": metadata,
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n"
        + "".join(f"Tag: {tag}\n" for tag in tags),
        **dict(files),
    }
    for path, content in everything.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
