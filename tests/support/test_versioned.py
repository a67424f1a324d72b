from typing import Literal

import pydantic
import pytest

from wheelforge.support.errors import InputError
from wheelforge.support.versioned import NewerFormatError, parse


class Note(pydantic.BaseModel):
    text: str
    version: Literal[1] = 1


def read(data):
    return parse(Note, data, "note.json", "a note", advice="Write it again")


def test_a_byte_order_mark_is_skipped():
    assert read(b'\xef\xbb\xbf{"text": "a"}\r\n') == Note(text="a")


def test_a_newer_format_is_named_whatever_else_changed():
    with pytest.raises(NewerFormatError, match=r"note\.json has format version 2"):
        read(b'{"version": 2}')


@pytest.mark.parametrize(
    "data", [b"", b"\xff", b'{"text": "\xff"}', b"[]", b'{"text": 1}', b'{"text": "a", "version": 0}']
)
def test_damage_is_not_taken_for_a_newer_format(data):
    with pytest.raises(InputError, match=r"note\.json: not a note \(.*\)\. Write it again") as raised:
        read(data)
    assert not isinstance(raised.value, NewerFormatError)
