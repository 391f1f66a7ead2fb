"""Parse untrusted XML, and keep the line numbers for messages."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from vistx.errors import VistxError


def parse_xml(data: bytes) -> Element:
    """Return the root element of an XML file, with all tags in lower case.

    An element's own attributes are dropped. Its only attribute is "line", its line number.

    Raises:
        VistxError: If the file is not valid XML, is in an encoding that cannot be read, or declares
            an entity. Entities can expand a small file into gigabytes.
    """
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    declared_encoding = "UTF-8"

    def note_encoding(_version: str, encoding: str | None, _standalone: int) -> None:
        nonlocal declared_encoding
        if encoding:
            declared_encoding = encoding

    def refuse_entity(*_: object) -> None:
        line = parser.CurrentLineNumber
        raise VistxError(f"line {line}: it declares an entity, which is refused")

    def start_element(tag: str, _attributes: object) -> None:
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber)})

    def end_element(tag: str) -> None:
        builder.end(tag.lower())

    parser.XmlDeclHandler = note_encoding
    parser.EntityDeclHandler = refuse_entity
    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.CharacterDataHandler = builder.data
    parser.buffer_text = True

    try:
        parser.Parse(data, True)  # True says that no more data follows
    except expat.ExpatError as error:
        bad_byte = data[parser.ErrorByteIndex :][:1]
        if bad_byte.isascii() or _is_utf8_as_declared(data, declared_encoding):
            reason = f"it is not valid XML: {expat.ErrorString(error.code)}"
        else:
            reason = f"its encoding is not {declared_encoding:.40}; save it as UTF-8"
        raise VistxError(f"line {error.lineno}: {reason}") from error
    except VistxError:
        raise  # keep the error of `refuse_entity`, a ValueError too, out of the next clause
    except (ValueError, LookupError) as error:
        raise VistxError(
            f"it declares the encoding {declared_encoding:.40}, which Python's XML parser cannot "
            "read; save it as UTF-8, and declare that"
        ) from error
    finally:
        # These two handlers refer to the parser. Only the cycle collector could then free it, and
        # that is paused while a dataset is read.
        parser.EntityDeclHandler = None
        parser.StartElementHandler = None
    return builder.close()


def _is_utf8_as_declared(data: bytes, declared_encoding: str) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return declared_encoding.upper() == "UTF-8"
