"""Finding the environment that requirements files would make."""

from collections.abc import Sequence
from pathlib import Path

from wheelforge.check.environment.distribution import Distribution, Environment, Unread
from wheelforge.indexes.locked_wheels import locked_wheels
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.support.text import listed
from wheelforge.wheel.name import WheelName


def find_required(files: Sequence[Path], wanted: WantedWheels) -> Environment:
    """Resolve the requirements and download their wheels. A project without one counts as unread."""
    found = locked_wheels(files, wanted)
    distributions = []
    for wheel in found.wheels:
        name = WheelName.parse(wheel.name)
        distributions.append(Distribution(name.distribution, str(name.version), wheel, is_wheel=True))
    for project, reason in found.unbuilt.items():
        unread = f"neither it nor what it requires was read: {reason}, and the check builds nothing"
        distributions.append(Distribution(project, "", files[0], unread=[Unread("no-wheel", unread)]))
    return Environment(listed(files), distributions)
