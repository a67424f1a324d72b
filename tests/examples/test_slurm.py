"""examples/slurm on a real Slurm of one node, which the test starts on loopback with a key of its own.

It needs Debian's packages slurmctld, slurmd and munge. TEST_SLURM_ROOT may name another root than / for them.
"""

import contextlib
import getpass
import ipaddress
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from projects import KERNEL, ROOT

from wheelforge.support.folders import cache_folder

pytestmark = pytest.mark.slow

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=65536
PartitionName=all Nodes={host} Default=YES
"""
COMPILE_TWO_MORE = """
for name in "ab":
    subprocess.check_call(["nvcc", "-Xcompiler=-fPIC", "-c", f"{name}.cu", "-o", f"{name}.o"])
    self.extensions[0].extra_objects.append(f"{name}.o")
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(2)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Runs a command with this Slurm's configuration, and returns what it printed."""
    usr = Path(os.environ.get("TEST_SLURM_ROOT", "/"), "usr")
    plugins = next(usr.glob("lib/*/slurm-wlm"), None)
    if not plugins or not all((usr / "sbin" / name).exists() for name in ("slurmctld", "slurmd", "munged")):
        pytest.skip("no Slurm: install Debian's slurmctld, slurmd and munge")
    host = socket.gethostname()
    if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
        pytest.skip(f"Slurm would listen on the address of {host}, which is not loopback")
    folder = tmp_path_factory.mktemp("slurm")
    fields = {"host": host.partition(".")[0], "user": getpass.getuser(), "ports": free_ports()}
    (folder / "slurm.conf").write_text(CONFIGURATION.format(plugins=plugins, folder=folder, **fields))
    foreign = ("SLURM", "SBATCH_", "SQUEUE_", "SCCACHE_", "GITHUB_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    env["SLURM_CONF"] = str(folder / "slurm.conf")
    env["PATH"] = f"{Path(sys.executable).parent}:{usr}/bin:/usr/bin:/bin"
    env["LD_LIBRARY_PATH"] = f"{plugins}:{plugins.parent}"
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(64))
    munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
    munged += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    daemons = [munged, ["slurmctld", "-D"], ["slurmd", "-D", "-d", usr / "sbin/slurmstepd"]]

    def run(*command, cwd=folder):
        return subprocess.run(command, env=env, cwd=cwd, stdout=subprocess.PIPE, text=True).stdout.strip()

    with contextlib.ExitStack() as stack:
        for name, *options in daemons:
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [usr / "sbin" / name, *options]
            daemon = stack.enter_context(subprocess.Popen(command, env=env, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_for((folder / "munge.socket").exists, 60)
        wait_for(lambda: run("sinfo", "--noheader", "--format=%t") == "idle", 60)
        yield run
        run("scancel", "--partition=all")
        wait_for(lambda: not run("squeue", "--noheader"), 120)


def test_an_array_with_a_lost_part_gives_the_wheel_of_one_build(slurm, tiny, tmp_path):
    for name in "ab":
        tiny.write(f"{name}.cu", KERNEL.replace("fill", name))
    tiny.setup(before=COMPILE_TWO_MORE)
    shared = tmp_path / "shared folder %j 100%"
    shared.mkdir()
    (shared / "downloads").symlink_to(cache_folder())
    last = slurm(ROOT / "examples/slurm/submit.sh", "3", shared, "--json", cwd=tiny.folder)
    slurm("scancel", f"{int(last) - 1}_3")  # The node takes one job at a time, so this one is still waiting.
    wait_for(lambda: not slurm("squeue", "--noheader"), 3600)

    (run,) = shared.glob("run-*")
    assert sorted(path.name for path in run.glob("*.wfcache")) == ["part-1.wfcache", "part-2.wfcache"]
    log = (run / "build.log").read_text()
    (cell,) = json.JSONDecoder().raw_decode(log, log.index('{\n  "schema"'))[0]["cells"]
    whole = tiny.build("-o", tmp_path / "whole").passed().cell["compiler_steps"]
    assert 0 < cell["compiler_steps"]["compiled"] <= whole["compiled"] / 3
    (wheel,) = tiny.wheels
    assert wheel.read_bytes() == (tmp_path / "whole" / wheel.name).read_bytes()
