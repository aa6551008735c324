"""Markdown, fit to paste into a pull request."""

import re

from mlbatch.report import Subject
from mlbatch.report.method import method_of
from mlbatch.report.section import Space
from mlbatch.report.sections import sections_of, summary

# An underscore within a word is plain text already. The rest could start markup, a mention or a link.
_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_])")
_LINKING = re.compile(r"(?<!\w)[@#](?=\w)|:(?=[/\w+-])|(?<=www)\.|@(?=\w+\.)")


def _escaped(text: str) -> str:
    return _LINKING.sub(r"\g<0>&#8203;", _SPECIAL.sub(r"\\\g<0>", text))


def render(subject: Subject) -> str:
    lines = [f"**{_escaped(summary(subject))}**"]
    lines += [part for line in method_of(subject) for part in ("", _escaped(line))]
    for section in sections_of(subject, Space(labels=100, slices=100, wide=False)):
        rule = [":--" if place in section.text_columns else "--:" for place in range(len(section.header))]
        header, *rows = ([_escaped(cell) for cell in row] for row in (section.header, *section.rows))
        lines += ["", f"### {_escaped(section.title)}"]
        if header:
            lines += ["", *(f"| {' | '.join(row)} |" for row in (header, rule, *rows))]
        lines += [line for remark in section.remarks for line in ("", _escaped(remark))]
    return "\n".join(lines) + "\n"
