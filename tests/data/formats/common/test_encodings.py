"""A message about a file's encoding names the right line, and the right cause."""

import codecs

import pytest

from vistx import VistxError
from vistx.data.folders import File
from vistx.data.formats.common.tree import read_text
from vistx.data.formats.common.xml_files import parse_xml


def test_a_byte_order_mark_does_not_shift_the_line(tmp_path):
    path = tmp_path / "classes.txt"
    path.write_bytes(codecs.BOM_UTF8 + b"cat\n\xe9lan")
    with pytest.raises(VistxError, match=r"line 2: .* 0xe9"):
        read_text(File(path.name, str(path)), max_bytes=100)


def test_a_curly_quote_in_xml_is_not_blamed_on_the_encoding():
    with pytest.raises(VistxError, match="not valid XML"):
        parse_xml("<annotation verified=\u201cyes\u201d/>".encode())
