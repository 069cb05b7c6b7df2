"""Secrets that span lines: YAML blocks, tables, Kubernetes secrets and private keys."""

from __future__ import annotations

from collections.abc import Iterator

from sealtrail.capture.rules import names, values
from sealtrail.capture.rules.matching import NAMED, Rule
from sealtrail.capture.rules.values import GAP, QUOTE, Span, compiled

KUBERNETES_TYPES = r"Opaque|kubernetes\.io/[\w-]+"

_HEADING = compiled(
    r"""(?m)(?:^|(?<=")(?!:))([ +-]{0,80})["']?([\w.-]{1,64})["']?:[ \t]{0,8}"""
    r"(?:![!\w]{1,16} )?([|>][+\d-]{0,2})?(?: {1,8}#[^\n]{0,200})?[ \t\r]{0,8}(?=\n)"
)
_LINE = compiled(r"""\n(?:[\r ]*\n)*([ +-]*)((?:[^\r\n"]+|"(?![,}\]]|\Z)){0,256})\r*""")
_SCALAR_BELOW = compiled(r"\n +(?!(?:return|continue|required|optional)\b)[a-z]{6,64}(?![^\r\n])")
_ENTRY = compiled(r"[\w./-]{1,253}: +")
_IS = rf"(?:{QUOTE})?: ?(?:{QUOTE})?"
_KIND = rf"kind{_IS}Secret\b|type{_IS}(?:{KUBERNETES_TYPES})"
_IS_KUBERNETES = compiled(_KIND)
_DOCUMENT = compiled(r"(?s).+?(?:\n---|\Z)")
_DATA_OBJECT = compiled(rf"(?:data|stringData|string_data)(?:{QUOTE})?: ?\{{([^{{}}]*)")
_DATA_KEY = compiled(rf"[\w.-](?:{QUOTE})?: ?")

# A heading that starts a file of comma-separated values, or that has a ruler below it.
_COLUMNS = compiled(
    r"""(?:\A|(?<=\n\n)|(?<=[:"]\n)|(?<="))"""
    r"""([\w"]{1,64}([,;\t])(?:[\w" ]{1,64}\2){0,64}\w[\w" ]{0,64})\r*(?=\n)"""
    r"|(?m:^)([\w |]{1,512}\|[\w ]{0,80})\r*\n[-+|: ]{3,}\r*(?=\n)"
)
_ROW = compiled(r"\n([^\r\n]+)\r*")

_MARKER = r"-----(BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_BREAK = r"[\s\\]{1,80}"
_PLAIN_KEY = compiled(
    rf"(?:{_BREAK}[A-Z][\w-]{{1,20}}: [\w ,.-]{{1,80}}(?=[\r\n])){{0,4}}"
    rf"(?:[\s\\]{{0,80}}(?=([\w+/=\\]{{16,}}))\1){{1,512}}"
    rf"(?:(?:{_BREAK}[\w+/=]{{1,15}}){{0,2}}[\s\\]{{0,80}}-----END [A-Z0-9 ]{{0,60}}-----"
    rf"|{_BREAK}[\w+/]{{1,15}}(?:=+|\Z))?"
)
_MARKER_OR_KEY_LINE = compiled(rf"{_MARKER}|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{40,}}={{0,2}}")
_LAST_KEY_LINE = compiled(
    r"""[^\n]{0,8}\n[^\n]{0,200}?([A-Za-z0-9+/]{2,39}={0,2})[\r"',+ \\]{0,8}"""
    r"(?:\n[^\n]{0,200}?-----END |(?<==)|(?<![a-z]{3})\Z)"
)


def _with_real_lines(text: bytes) -> bytes:
    """The text, as long as it was, with a line break for each escaped one."""
    for escape in (b"\\\\r", b"\\r", b"\\\\n", b"\\n"):
        text = text.replace(
            escape, (b"\n" if escape.endswith(b"n") else b"\r").rjust(len(escape), b"\r")
        )
    return text


def _lines_under(text: bytes, at: int, indent: int) -> Iterator[tuple[int, int, int]]:
    """The indent, start and end of each line that belongs to the heading which ends here."""
    while (line := _LINE.match(text, at)) and line[2]:
        if len(line[1]) <= indent:
            return
        at = line.end()
        yield len(line[1]), *line.span(2)


def _under_names(text: bytes) -> Iterator[Span]:
    """All of `password: |`, and what looks random in a list or a mapping under such a name."""
    text, done = _with_real_lines(text), 0
    for heading in _HEADING.finditer(text):
        name, is_scalar = heading[2].decode(), heading[3]
        if heading.start() < done or not names.is_secret_name(name):
            continue
        for _, start, done in _lines_under(text, heading.end(), len(heading[1])):
            if is_scalar:
                if not values.COMMAND_LINE.match(text, start):
                    yield from filter(None, [values.unless_placeholder(text, start, done)])
                continue
            at = values.end_of(_ENTRY, text, start)
            span = values.word(text, at)
            if not span or span[1] < done - 1:
                continue
            # A scalar on a line of its own is the value, as if it followed the colon.
            if (alone := _SCALAR_BELOW.match(text, heading.end())) and alone.end() == span[1]:
                yield span
                continue
            if not values.is_like_a_password(text[slice(*span)]):
                continue
            key = text[start:at].decode().rstrip(": ")
            if names.is_secret_member(name, key, text[slice(*span)]):
                yield span


def _in_columns(text: bytes) -> Iterator[Span]:
    """The cells of a table that stand below a secret-like name."""
    text, done = _with_real_lines(text), 0
    while heading := _COLUMNS.search(text, done):
        separator, done = heading[2] or b"|", heading.end()
        titles = (heading[1] or heading[3]).split(separator)
        tests = [names.test_for(title.strip(b' "').decode()) for title in titles]
        while any(tests) and (row := _ROW.match(text, done)):
            cells, at, done = row[1].split(separator), row.start(1), row.end()
            if len(cells) != len(tests):
                break
            for cell, is_secret in zip(cells, tests, strict=True):
                value = cell.strip(b' "')
                if is_secret and b" " not in value and len(value) > 2 and is_secret(value[:512]):
                    start = at + cell.index(value)
                    yield start, start + len(value)
                at += len(cell) + 1


def _in_kubernetes_secrets(text: bytes) -> Iterator[Span]:
    """Every value under `data` and `stringData`, as YAML or JSON. The keys stay."""
    lines = _with_real_lines(text)
    for document in _DOCUMENT.finditer(lines):
        if not _IS_KUBERNETES.search(lines, *document.span()):
            continue
        done = 0
        for heading in _HEADING.finditer(lines, *document.span()):
            if heading[2] in (b"data", b"stringData") and heading.start() >= done:
                keys = None
                for indent, start, done in _lines_under(lines, heading.end(), len(heading[1])):
                    keys = keys or indent
                    at = values.end_of(_ENTRY, lines, start) if indent == keys else start
                    if lines[at:done].strip(b"|>+-") and values.unless_placeholder(lines, at, done):
                        yield from filter(
                            None, [values.word(text, at) if text[at] in b"\"'" else (at, done)]
                        )
        for found in _DATA_OBJECT.finditer(text, *document.span()):
            at = found.start(1)
            while key := _DATA_KEY.search(text, at, found.end()):
                at = key.end()
                if span := values.word(text, at):
                    at = span[1]
                    yield span


def _private_keys(text: bytes) -> Iterator[Span]:
    """A whole key. Where a log, a diff or grep puts something before each line, only its lines."""
    text = _with_real_lines(text)
    run: list[Span] = []  # Lines of base64, one after another.
    is_key, at = False, 0
    while found := _MARKER_OR_KEY_LINE.search(text, at):
        # Headers and a short last line may come between.
        if found.start() - at > 600 or text.count(b"\n", at, found.start()) > 4:
            run, is_key = [], False
        at = found.end()
        if found[1] == b"BEGIN":
            run, is_key = [], True
            if plain := _PLAIN_KEY.match(text, at):
                at = plain.end()
                is_key = not plain[0].endswith(b"-----")
                yield found.start(), at
        elif found[1]:
            yield from run
            run, is_key = [], False
        else:
            last = _LAST_KEY_LINE.match(text, at)
            is_short = last and not text[last.start(1) - 1 : last.start(1)].isalnum()
            run += [found.span(), last.span(1)] if last and is_short else [found.span()]
            if is_key:
                yield from run
                run = []


_BLOCK_STARTS = rf':(?:{GAP}|!+\w+|[|>][+\d-]*)*(?:#|[\r\n]|\\+[rn]|",")'
_LINE_END = r" *(?:[\r\n]|\\+[rn])"

RULES = (
    Rule(f"{names.ENDING}(?:{QUOTE})?{_BLOCK_STARTS}", _under_names),
    Rule(
        rf"(?:\w[,;\t]|\\+t|\| *)[\w-]*{names.ENDING}"
        rf"(?:(?:[,;\t]|\\+t| *\|)[\w,;\t |]*)?{_LINE_END}",
        _in_columns,
        (NAMED, rf"\w(?:[,;\t]|\\+t)[\w-]+{_LINE_END}|---"),
    ),
    Rule(_KIND, _in_kubernetes_secrets),
    Rule(_MARKER, _private_keys),
)
