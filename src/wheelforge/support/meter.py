"""How a long reading tells of its progress."""


class Meter:
    """Is told of the bytes to read, from any thread. This one shows nothing."""

    def expect(self, size: int) -> None:
        """Add to the bytes that are to be read."""

    def advance(self, size: int) -> None:
        """Add to the bytes that have been read."""


SILENT = Meter()
