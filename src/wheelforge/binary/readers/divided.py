"""Dividing one binary among processes.

Nearly all the time goes into unpacking and parsing fatbin entries, and no entry depends on another. So the
usual reader walks the binary and leaves a placeholder for each entry, workers decode the entries in batches,
and `filled` puts the images in their places. All of it is charged to the binary's one budget.
"""

import io
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import IO, TYPE_CHECKING, Any

from wheelforge.binary.byte_range import ByteRange
from wheelforge.binary.formats import fatbin
from wheelforge.binary.inventory import Binary, BinaryFormat, Image
from wheelforge.binary.limits import Budget
from wheelforge.binary.readers import host

if TYPE_CHECKING:
    from wheelforge.support.workers import Workers

# Work is weighed in unpacked bytes. A batch takes about a tenth of a second.
_BATCH_WEIGHT = 2**27
_ENTRY_WEIGHT = 2**17
# A larger entry is decoded where it is found, so that a hostile file cannot fill every worker's memory.
_LARGEST_ENTRY = 2**28
# A stream's entries are copied to the workers. That pays only in a binary that has proved to be heavy.
_WEIGHT_BEFORE_SENDING = 2**28
_BATCH_BYTES = 2**22
_BYTES_UNDER_WAY = 2**25
_POLL_SECONDS = 0.1
_PLACEHOLDER = "it was left to another process"


@dataclass
class Batch:
    """Fatbin entries that one worker decodes."""

    input_size: int
    spans: list[tuple[int, int]] = field(default_factory=list)
    """The offset and size of each entry."""
    weight: int = 0
    paid: int = 0
    """What the budget was charged in advance."""

    def add(self, offset: int, packed: fatbin.PackedEntry) -> None:
        packed.budget.spend(packed.cost)
        self.spans.append((offset, packed.stored.size))
        self.weight += _weight(packed)
        self.paid += packed.cost


@dataclass(frozen=True)
class Decoded:
    """The images of a batch, and what the budget is still to be charged for them."""

    images: list[Image]
    cost: int


def decode_batch(batch: Batch, file: IO[bytes]) -> Decoded:
    source = ByteRange.of_file(file)
    budget = Budget(batch.input_size)
    images = [fatbin.decode_entry(source.slice(*span), budget) for span in batch.spans]
    return Decoded(_sharing_values(images), budget.spent - batch.paid)


def filled(binary: Binary, images: Sequence[Image]) -> Binary:
    """Put the decoded images in the place of a binary's placeholders."""
    fatbins = []
    for each in binary.fatbins:
        own = [images[image.size] if image.undecoded == _PLACEHOLDER else image for image in each.images]
        fatbins.append(replace(each, images=tuple(own)))
    return replace(binary, fatbins=tuple(fatbins))


class Outliner:
    """Reads a file on disk without its entries, and notes where they lie, for workers that open it too."""

    def __init__(self, file: ByteRange) -> None:
        self.batches: list[Batch] = []
        self._file = file
        self._count = 0

    def read_binary(self, name: str, format: BinaryFormat, source: ByteRange, budget: Budget) -> Binary:
        # What was unpacked from an archive lies in a temporary file, which no worker can open.
        decode = self._defer if source.blocks is self._file.blocks else fatbin.decode_image
        return host.locate(name, format, source, decode, budget).binary

    def _defer(self, image: Image, unpack: Callable[[], fatbin.Payload], budget: Budget) -> Image:
        if not isinstance(unpack, fatbin.PackedEntry) or _weight(unpack) > _LARGEST_ENTRY:
            return fatbin.decode_image(image, unpack, budget)
        if not self.batches or self.batches[-1].weight >= _BATCH_WEIGHT:
            self.batches.append(Batch(self._file.size))
        self.batches[-1].add(unpack.stored.start, unpack)
        self._count += 1
        return _placeholder(self._count - 1)


def read_streamed(
    workers: "Workers", name: str, format: BinaryFormat, source: ByteRange, budget: Budget
) -> Binary:
    """Read a binary that only this process can see, such as a wheel's member, and send its entries out."""
    sender = _Sender(workers, budget)
    binary = host.locate(name, format, source, sender.defer, budget).binary
    images = sender.finish()
    return filled(binary, images) if images else binary


class _Sender:
    """Sends the compressed entries of one binary to workers, with a bound on the bytes that wait."""

    def __init__(self, workers: "Workers", budget: Budget) -> None:
        self._workers = workers
        self._budget = budget
        self._batch = Batch(budget.input_size)
        self._content = bytearray()
        self._under_way: deque[tuple[Future[Decoded], int]] = deque()
        self._images: list[Image] = []
        self._weight = 0
        self._count = 0

    def defer(self, image: Image, unpack: Callable[[], fatbin.Payload], budget: Budget) -> Image:
        if not isinstance(unpack, fatbin.PackedEntry) or not self._is_worth_sending(unpack):
            return fatbin.decode_image(image, unpack, budget)
        self._batch.add(len(self._content), unpack)
        for piece in unpack.stored.pieces():
            self._content += piece
        if self._batch.weight >= _BATCH_WEIGHT or len(self._content) >= _BATCH_BYTES:
            self._send()
        self._count += 1
        return _placeholder(self._count - 1)

    def finish(self) -> list[Image]:
        """Return the image of each placeholder. The last batch is decoded here, while the others arrive."""
        last = _decode_sent(self._batch, self._content)
        self._budget.spend(last.cost)
        while self._under_way:
            self._receive()
        return self._images + last.images

    def _is_worth_sending(self, packed: fatbin.PackedEntry) -> bool:
        if not packed.cost or _weight(packed) > _LARGEST_ENTRY or packed.stored.size > _BYTES_UNDER_WAY:
            return False
        self._weight += _weight(packed)
        return self._weight > _WEIGHT_BEFORE_SENDING

    def _send(self) -> None:
        future = self._workers.submit(_decode_sent, self._batch, self._content)
        self._under_way.append((future, len(self._content)))
        self._batch = Batch(self._budget.input_size)
        self._content = bytearray()
        while self._under_way and (self._under_way[0][0].done() or self._waiting() > _BYTES_UNDER_WAY):
            self._receive()

    def _waiting(self) -> int:
        return sum(size for _, size in self._under_way)

    def _receive(self) -> None:
        future, _ = self._under_way.popleft()
        while not wait([future], _POLL_SECONDS).done:
            self._budget.spend(0)  # This notices a cancelled reading.
        self._budget.spend(future.result().cost)
        self._images += future.result().images


def _decode_sent(batch: Batch, content: bytearray) -> Decoded:
    return decode_batch(batch, io.BytesIO(content))


def _weight(packed: fatbin.PackedEntry) -> int:
    return max(packed.cost, packed.stored.size) + _ENTRY_WEIGHT


def _placeholder(number: int) -> Image:
    """Make an image that stands for an entry. It is undecoded, so one that stayed could never pass."""
    return Image("other", None, size=number, undecoded=_PLACEHOLDER)


def _sharing_values(images: Iterable[Image]) -> list[Image]:
    """Let equal values be one object, which is then sent, stored and held in memory once."""
    seen: dict[object, Any] = {}
    empty: dict[str, int] = {}
    return [
        replace(
            image,
            target=seen.setdefault(image.target, image.target),
            kernels=seen.setdefault(image.kernels, image.kernels),
            hollow=seen.setdefault(image.hollow, image.hollow),
            toolkit=seen.setdefault(image.toolkit, image.toolkit),
            reporting=image.reporting or empty,
            shared_memory=image.shared_memory or empty,
        )
        for image in images
    ]
