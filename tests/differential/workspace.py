"""A generated project on disk, brought from one state to the next as a user's editor and git would."""

import os
import shutil
import subprocess

from differential.project import render

FIRST_COMMIT_TIME = 1_700_000_000
_DAY = 86_400


class Workspace:
    def __init__(self, folder, keeps_times):
        """With `keeps_times` an edit leaves a file's time alone, as `cp -p` and unpacking an archive can."""
        self.folder = folder
        self.project = folder / "project"
        self.outside = folder / "outside"
        self.project.mkdir(parents=True)
        self.outside.mkdir()
        self._keeps_times = keeps_times
        self._files = {}
        self._history = None

    def show(self, state):
        files = render(state, self.outside)
        for name in self._files.keys() - files.keys():
            (self.folder / name).unlink()
        for name, text in files.items():
            if self._files.get(name) != text:
                self._write(self.folder / name, text)
        self._files = files

        if "project/generated.h" in files:
            offset = _DAY if state.generated_is_newer else -_DAY
            _set_time(self.project / "generated.in", FIRST_COMMIT_TIME)
            _set_time(self.project / "generated.h", FIRST_COMMIT_TIME + offset)
        if self._history != (state.commits, state.tags):
            self._history = (state.commits, state.tags)
            self._make_repository(state)

    def _write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".so":
            flags = text.splitlines()[0].split()[1:]
            command = ["cc", "-shared", "-nostdlib", "-fPIC", "-xc", "-", "-o", path.name, *flags]
            subprocess.run(command, cwd=path.parent, input=text, text=True, check=True)
        else:
            path.write_text(text)
        if self._keeps_times:
            _set_time(path, FIRST_COMMIT_TIME)

    def _make_repository(self, state):
        """From nothing and with fixed times, so that equal states have equal commits."""
        shutil.rmtree(self.project / ".git", ignore_errors=True)
        self._git(0, "init", "--template=")
        self._git(0, "add", "pyproject.toml", "backend.py")
        for number in range(state.commits):
            self._git(number, "commit", "--allow-empty", "--message", f"Commit {number}")
            for tag in state.tags:
                if tag.commit == number:
                    annotation = ["--message", tag.name] if tag.annotated else []
                    self._git(number, "tag", *annotation, tag.name)

    def _git(self, day, *words):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "test"
            env[f"GIT_{role}_EMAIL"] = "test@example.invalid"
            env[f"GIT_{role}_DATE"] = f"{FIRST_COMMIT_TIME + day * _DAY} +0000"
        subprocess.run(["git", *words], cwd=self.project, env=env, check=True, capture_output=True)


def _set_time(path, seconds):
    if path.stat().st_mtime != seconds:
        os.utime(path, (seconds, seconds))
