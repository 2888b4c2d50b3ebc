"""Parses the text before the first row: skipped lines, Excel's `sep=`, a Markdown fence, comments, SPMF item names."""

import re
from collections import Counter
from itertools import takewhile

from fimjob.io.arrow import from_texts
from fimjob.io.input.files.lines import LineReader, Part
from fimjob.io.input.values import TEXT, EncodedItems, normalize_text, remap_values

_COMMENT = r"(?<![^\r\n])[#%@][^\r\n]*"
_FENCE = r"(?<![^\r\n])```[^\r\n]*"
_ITEM_NAME = re.compile(r"@ITEM=(\d+)=([^\r\n]*)")
_SAMPLE_BYTES = 1 << 16
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)")
_METADATA_LINES = re.compile(r"(?:(?:(?:# |```|@ITEM=|@CONVERTED_FROM_|@NUMBER_OF_|@NAME=)[^\r\n]*)?[\r\n])*")


class Preamble:
    """`body` is a sample of the text from byte `start`, after `line_count` lines, with comments replaced by spaces.

    `comments` are the `# ` lines and blank lines directly above `body`.
    """

    def __init__(self, lines: LineReader, skip_rows: int, header_rows: int) -> None:
        self.start = 0
        self.line_count = 0
        self.body = ""
        self.comments: list[str] = []
        self.separator: str | None = None
        self._is_fenced = False
        names: dict[str, str] = {}
        for chunk in lines.iter_chunks(_SAMPLE_BYTES, 0, Part()):
            text = chunk.text.decode()
            if not self.body:
                offset = 0
                while skip_rows and (line := _LINE.match(text, offset)):
                    offset = line.end()
                    skip_rows = skip_rows - 1
                if hint := re.match(r'"?sep=([ -~\t])"? *[\r\n]', text[offset : offset + 12]):
                    offset = offset + hint.end()
                    self.separator = hint[1]
                end = _METADATA_LINES.match(text, offset).end()  # type: ignore[union-attr]
                names.update(_ITEM_NAME.findall(text, offset, end))
                self._is_fenced |= "```" in text[offset:end]
                self.line_count += len(_LINE.findall(text, 0, end))
                metadata_lines = reversed(_LINE.findall(text, offset, end))
                self.comments = list(takewhile(lambda comment: comment.startswith(("# ", "\r", "\n")), metadata_lines))[
                    ::-1
                ]
                self.start = chunk.position + len(text[:end].encode())
                text = text[end:]
            self.body += text
            line_count = max(self.body.count("\n"), self.body.count("\r"))
            if line_count > header_rows + 2 or len(self.body) > 16 * _SAMPLE_BYTES:
                break
        if self._is_fenced:
            self.body = _mask_matches(_FENCE, self.body)
        # A line that starts with # or @ may be a basket of tags, so it is a comment only in a file of integers.
        uncommented = _mask_matches(_COMMENT, self.body) if any(char in self.body for char in "#%@") else self.body
        self._has_comments = bool(re.fullmatch(r"\s*\d[\d\s]*", uncommented))
        if self._has_comments:
            names.update(_ITEM_NAME.findall(self.body))
            self.body = uncommented
            self.comments = []
        name_counts = Counter(names.values())
        self._names = {code: name if name_counts[name] == 1 else f"{name} ({code})" for code, name in names.items()}

    def restore_comments(self, first_index: int) -> None:
        """Move `comments[first_index:]` into `body`, because they are rows."""
        text = "".join(self.comments[first_index:])
        self.start -= len(text.encode())
        self.line_count -= len(self.comments) - first_index
        self.body = text + self.body

    def strip_comments(self, text: bytearray) -> bytearray:
        """Remove comments and the closing fence from a chunk of the body."""
        if self._has_comments and any(char in text for char in b"#%@"):
            text = bytearray(re.sub(_COMMENT.encode(), b"", text))
        if self._is_fenced and b"```" in text:
            text = bytearray(re.sub(_FENCE.encode(), b"", text))
        return text

    def apply_item_names(self, items: EncodedItems) -> EncodedItems:
        """Replace item codes with the names from `@ITEM=` lines."""
        if not self._names:
            return items
        codes, values, _ = items.compact()
        texts = values.cast(TEXT).to_pylist()  # type: ignore[union-attr]
        return remap_values(codes, normalize_text(from_texts([self._names.get(text) or text for text in texts])), TEXT)


def _mask_matches(pattern: str, text: str) -> str:
    """Replace each match of `pattern` with spaces, which preserves all byte offsets."""
    return re.sub(pattern, lambda match: " " * len(match[0].encode()), text)
