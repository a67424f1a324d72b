"""Running git against a remote: with the user's logins and proxies, no prompt, and no token on show."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheelforge.plan.source import GitSource
from wheelforge.project.sources.git import user_environment
from wheelforge.support import process, waiting
from wheelforge.support.errors import InputError, UnavailableError, WheelforgeError
from wheelforge.support.redaction import redact

_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_SETTINGS = {
    # The same commit gives the same bytes on every machine.
    "core.autocrlf": "false",
    "core.eol": "lf",
    "core.symlinks": "true",
    "core.attributesFile": os.devnull,
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    # Large files come in a step of their own, whether or not the user has enabled git-lfs.
    "filter.lfs.process": "",
    "filter.lfs.smudge": "",
    "filter.lfs.clean": "",
    "filter.lfs.required": "false",
    "tag.gpgSign": "false",
    "tag.forceSignAnnotated": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "fetch.recurseSubmodules": "false",
    "protocol.version": "2",  # It can ask for a commit that no ref names.
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "300",
}
_LOGIN_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$WHEELFORGE_USER" "$WHEELFORGE_PASSWORD"; }; f'
_NEEDS_LOGIN = re.compile(r"could not read (Username|Password)|Authentication failed|Permission denied \(")
_NO_REPOSITORY = re.compile(r"not appear to be a git repository|repository .*not found", re.IGNORECASE)


class RemoteGit:
    def __init__(self, source: GitSource) -> None:
        self._source = source
        user, _, password = source.login.partition(":")
        self._user = unquote(user)
        self._password = unquote(password)
        self._secrets = (password or user, self._password or self._user)

    def attempt(self, folder: Path, *arguments: str, **variables: str) -> process.Finished:
        env = self._environment() | variables
        done = waiting.capture(["git", *arguments], env=env, cwd=folder)
        return process.Finished(done.returncode, done.stdout, redact(done.stderr, self._secrets))

    def run(self, folder: Path, *arguments: str, **variables: str) -> str:
        done = self.attempt(folder, *arguments, **variables)
        if done.returncode:
            raise self._failure(arguments[0], done.stderr)
        return done.stdout

    def pull_large_files(self, folder: Path) -> None:
        enabled = ("-c", "filter.lfs.clean=git-lfs clean -- %f")
        done = self.attempt(folder, *enabled, "lfs", "pull")
        if done.returncode:
            raise self._failure("lfs pull", done.stderr)

    def _failure(self, command: str, stderr: str) -> WheelforgeError:
        lines = [f"cannot fetch {self._source}: git {command} failed:", *stderr.strip().splitlines()[-8:]]
        if _NEEDS_LOGIN.search(stderr):
            lines.append(
                "The repository is private or does not exist, and wheelforge never asks for a password. "
                "Check the URL, or give git a credential helper, a .netrc or an SSH key"
            )
        is_input = _NEEDS_LOGIN.search(stderr) or _NO_REPOSITORY.search(stderr)
        return (InputError if is_input else UnavailableError)("\n  ".join(lines))

    def _environment(self) -> dict[str, str]:
        env = user_environment() | _NO_PROMPTS
        env |= {"LC_ALL": "C", "WHEELFORGE_USER": self._user, "WHEELFORGE_PASSWORD": self._password}
        # Settings go by variables, which reach submodules and no file, after any that the user has there.
        given = env.get("GIT_CONFIG_COUNT", "")
        count = int(given) if given.isdecimal() else 0
        for key, value in self._settings():
            env[f"GIT_CONFIG_KEY_{count}"] = key
            env[f"GIT_CONFIG_VALUE_{count}"] = value
            count += 1
        return env | {"GIT_CONFIG_COUNT": str(count)}

    def _settings(self) -> list[tuple[str, str]]:
        settings = list(_SETTINGS.items())
        if self._source.is_path or self._source.url.startswith("file:"):
            # Only a repository on this machine may have submodules on this machine.
            settings.append(("protocol.file.allow", "always"))
        if self._source.login:
            parts = urlsplit(self._source.url)
            section = f"credential.{parts.scheme}://{parts.netloc}"
            if self._password:
                settings.append((f"{section}.helper", ""))  # So that none of the user's helpers stores it.
            settings += [(f"{section}.username", self._user), (f"{section}.helper", _LOGIN_HELPER)]
        return settings
