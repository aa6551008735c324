"""Messages are written with flags. A caller in Python gets them with keywords, and this is the one place for that."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields

from mlbatch.errors import MlbatchError
from mlbatch.settings import Parser, Settings, flag_name, number, switch

_on_command_line = ContextVar("on_command_line", default=False)

_PARSERS: dict[str, Parser] = {item.name: item.metadata["parse"] for item in fields(Settings)}
_PARSERS |= {"unpaired": switch, "beta": number(), "min_precision": number(), "min_support": number()}
_KEYWORDS = {flag_name(name): name for name in _PARSERS} | {"-m": "metric", "-o": "output"}
_WORDS_FOR_VALUES = ("none", "COL", "A=B", "package.module:name")

# An apostrophe follows a letter, and so opens no quotation.
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_END = r"(?=[.,;:)]*(?:\s|$))"
_VALUE = rf"{_QUOTED}|-?\w(?:[\w.:=-]*\w)?{_END}"
_FLAG = rf"(?<![^\s(])(?P<flag>--[a-z]+(?:-[a-z]+)*(?:-\*)?|-[mo])(?:(?P<joint>[ =])(?P<value>{_VALUE})|{_END})"


@contextmanager
def naming_flags() -> Iterator[None]:
    """For the command line, which calls the same functions."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


@contextmanager
def naming_keywords(given: Iterable[object] = (), renamed: Mapping[str, str] | None = None) -> Iterator[None]:
    """Rewords an error on its way out. `given` are the caller's arguments."""
    try:
        yield
    except MlbatchError as error:
        if error.reworded_from is None:
            cause = (
                None if isinstance(error.__cause__, MlbatchError) else error.__cause__
            )  # Perhaps of the user's code.
            error.reworded_from = str(error)
            error.args = (reworded(str(error), [*given, str(cause or "")], renamed),)
        raise


def reworded(message: str, given: Iterable[object] = (), renamed: Mapping[str, str] | None = None) -> str:
    """Users' own text stays as it is: what stands in quotes, the texts that were `given`, and files below those."""
    if _on_command_line.get():
        return message
    texts = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
    kept = [rf"{re.escape(text.rstrip('/'))}/[^\n,:]*?\.\w+" for text in texts if text and f"{text}/" in message]
    kept += [re.escape(text) for text in texts if re.search(r"(^|[\s(])-", text) and text not in _KEYWORDS]
    return re.sub("|".join([*kept, _QUOTED, _FLAG]), lambda match: _as_keyword(match, renamed or {}), message)


def _as_keyword(match: re.Match[str], renamed: Mapping[str, str]) -> str:
    flag, word = match["flag"], match["value"]
    if flag == "--missing-*":
        return f"missing_pred={word!r} and missing_truth={word!r}"
    if flag not in _KEYWORDS:
        return match[0]
    name, rest = _KEYWORDS[flag], match[0][len(flag) :]
    if name in renamed:
        return f"`{renamed[name]}`{rest}"
    if _PARSERS[name] is switch:
        return f"`{name}`{rest}" if match.string.endswith(" for ", 0, match.start()) else f"{name}=True{rest}"
    if word is not None and (word[0] in "'\"" or re.fullmatch(r"-?[\d.]+", word)):
        return f"{name}={word}"
    if word is not None and (match["joint"] == "=" or word in _WORDS_FOR_VALUES or _is_a_choice(_PARSERS[name], word)):
        return f"{name}={word!r}"
    return f"`{name}`{rest}"


def _is_a_choice(parse: Parser, word: str) -> bool:
    """Else the word is the sentence's next. An option that takes any text has no choices."""

    def takes(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return takes(word) and not takes("any text")
