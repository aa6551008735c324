"""The header of an ARFF file, and which of its attributes are labels."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from xml.etree import ElementTree

from mlbatch.errors import DataError, listed, quoted
from mlbatch.sources.formats.streams import LONGEST_LINE, open_text
from mlbatch.sources.table import File

QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+(?P<name>{QUOTED}|[^\s{{]+)\s*(?P<type>\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"{QUOTED}|[^\s,{{}}][^,{{}}]*")
_MEKA_OPTION = re.compile(r"""[\s:'"]-C\s+(-?[0-9]{1,9})\b""")
_LARGEST_XML = 1 << 26


class Kind(Enum):
    BINARY = auto()  # Nominal, with the values 0 and 1.
    NUMBER = auto()
    TEXT = auto()


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind
    omitted: str | None  # Its value in a sparse row that does not list it.


@dataclass(frozen=True)
class ArffHeader:
    relation: str
    attributes: list[Attribute]
    lines: int  # Up to and with `@data`.


def read_header(file: File, encoding: str) -> ArffHeader:
    relation, attributes = "", list[Attribute]()
    with open_text(file, encoding) as text:
        for number, raw in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            line = raw.strip()
            if line.lower().startswith("@relation"):
                relation = line
            elif (match := _ATTRIBUTE.fullmatch(line)) and (attribute := _attribute(match["name"], match["type"])):
                attributes.append(attribute)
            elif line.partition("%")[0].strip().lower() == "@data" and attributes:
                return ArffHeader(relation, attributes, number)
            elif line and not line.startswith("%"):
                raise DataError(
                    f"{file.name}, line {number}: found {quoted(line)}; expected ARFF's @relation, @data, or an "
                    "@attribute that is numeric, nominal, a string or a date."
                )
    if relation or attributes:
        raise OSError("it has no @data line")
    return ArffHeader("", [], 0)


def _attribute(name: str, declaration: str) -> Attribute | None:
    name, declaration = _unquoted(name), re.sub(rf"({QUOTED})|%.*", r"\1", declaration).strip()
    if declaration.startswith("{"):
        values = [_unquoted(match[0].strip()) for match in _VALUE.finditer(declaration)]
        is_binary = bool(values) and set(values) <= {"0", "1"}
        return Attribute(name, Kind.BINARY if is_binary else Kind.TEXT, omitted=next(iter(values), None))
    if declaration.lower().startswith(("numeric", "real", "integer")):
        return Attribute(name, Kind.NUMBER, omitted="0")
    return Attribute(name, Kind.TEXT, omitted=None) if declaration.lower().startswith(("string", "date")) else None


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text


def label_attributes(header: ArffHeader, file: File) -> list[str]:
    """As MEKA's -C or MULAN's XML file names them; none if neither does."""
    names = [attribute.name for attribute in header.attributes]
    by_meka, by_mulan = _meka_labels(header.relation, names, file), _mulan_labels(names, file)
    if by_meka and by_mulan and set(by_meka) != set(by_mulan):
        raise DataError(f"{file.name}: its -C and the XML file beside it name different labels. Give --truth.")
    return by_meka or by_mulan


def _meka_labels(relation: str, names: list[str], file: File) -> list[str]:
    count = int(match[1]) if (match := _MEKA_OPTION.search(relation)) else 0
    if abs(count) > len(names):
        raise DataError(f"{file.name} says -C {count}, but has {len(names):,} attributes. Give --truth.")
    return names[:count] if count >= 0 else names[count:]


def _mulan_labels(names: list[str], file: File) -> list[str]:
    """MULAN keeps emotions.xml beside emotions-test.arff. The file with the longest such name counts."""
    own = file.place.name
    for end in reversed([match.start() for match in re.finditer(r"(?<=.)[-_.]", own)]):
        place = file.place.parent / f"{own[:end]}.xml"
        if not (info := place.info()).is_file or info.size > _LARGEST_XML:
            continue
        try:
            root = ElementTree.fromstring(place.read())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(f"{place} should name the labels, but is not XML ({error}). Give --truth.") from None
        labels = [label.get("name", "") for label in root.iterfind(".//{*}label")]
        if strangers := sorted(set(labels) - set(names)):
            raise DataError(f"{place} names {listed(strangers)}, which {file.name} lacks. Give --truth.")
        if labels:
            return list(dict.fromkeys(labels))
    return []
