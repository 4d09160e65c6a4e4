"""Write lines and tables to the terminal, treating every string as plain text."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from lumen_otel.cli.escaping import visible
from lumen_otel.cli.output.documents import Column

Piece = str | tuple[str, str]  # text, or text and its style
Row = Sequence[Text] | Text  # cells, or a line across the table

STATUS_STYLES = {
    "completed": "green",
    "ok": "green",
    "running": "cyan",
    "failed": "red",
    "error": "red",
    "crashed": "bold red",
}
_GAP = 2
_NARROWEST = 12
_MAX_WRAPPED_CHARS = 20_000
_IN_ASCII = str.maketrans({"├": "|", "└": "`", "│": "|", "─": "-", "→": "->", "…": "...", "·": "|"})


def status_style(status: str) -> str:
    return STATUS_STYLES.get(status, "yellow")


class Terminal:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.width = max(self._console.width, 40)
        self._encoding = self._console.encoding

    def text(self, *pieces: Piece) -> Text:
        """The only way in: what is measured here is what will be written."""
        made = Text()
        for piece in pieces:
            words, style = (piece, "") if isinstance(piece, str) else piece
            words = visible(words)
            if not self._encoding.startswith("utf"):
                words = words.translate(_IN_ASCII).encode(self._encoding, "backslashreplace").decode(self._encoding)
            made.append(words, style or None)
        return made

    def line(self, *pieces: Piece) -> None:
        """Never wrapped, so that it can be copied and searched for."""
        self._console.print(self.text(*pieces))

    def cut_line(self, *pieces: Piece) -> None:
        self._write([self._cut(self.text(*pieces), self.width)])

    def prose(self, words: str, style: str = "", lead: Piece = "") -> None:
        """Wrapped, with later lines indented as far as `lead` reaches."""
        self._write(self._wrapped(self.text(lead), self.text((words, style))))

    def content(self, words: str, style: str = "", lead: Piece = "") -> None:
        """Recorded text, line for line. It is wrapped on a screen, and left whole in a pipe."""
        first = self.text(lead)
        margin = Text(" " * first.cell_len)
        lines: list[Text] = []
        for written in words.replace("\r\n", "\n").rstrip("\n").split("\n"):
            start, line = margin if lines else first, self.text((written.expandtabs(4), style))
            wraps = self._console.is_terminal and len(line) < _MAX_WRAPPED_CHARS
            lines += self._wrapped(start, line) if wraps else [start + line]
        self._write(lines)

    def table(self, columns: Sequence[Column], rows: Sequence[Row]) -> None:
        """Not rich's table, which has no lines across it, and takes seconds over a thousand rows."""
        rows = [[self.text((column.title.upper(), "dim")) for column in columns], *rows]
        cells = [row for row in rows if not isinstance(row, Text)]
        widths = [max(row[index].cell_len for row in cells) for index in range(len(columns))]
        for index, column in enumerate(columns):
            if column.shrinks and (excess := sum(widths) + _GAP * (len(widths) - 1) - self.width) > 0:
                widths[index] = max(widths[index] - excess, min(widths[index], _NARROWEST))
        lines = []
        for row in rows:
            if isinstance(row, Text):
                lines.append(self._cut(row, self.width))
                continue
            fitted = [self._cut(cell, width) for cell, width in zip(row, widths, strict=True)]
            for cell, column, width in zip(fitted, columns, widths, strict=True):
                (cell.pad_left if column.is_number else cell.pad_right)(width - cell.cell_len)
            lines.append(Text(" " * _GAP).join(fitted))
        self._write(lines)

    def _cut(self, text: Text, width: int) -> Text:
        text = text.copy()
        if text.cell_len > width:
            ellipsis = self.text("…")
            text.truncate(width - ellipsis.cell_len, overflow="crop")
            text.append(ellipsis)
        return text

    def _wrapped(self, lead: Text, text: Text) -> list[Text]:
        room = max(self.width - lead.cell_len, _NARROWEST)
        lines = [text] if text.cell_len <= room else text.wrap(self._console, room, overflow="fold")
        return [(Text(" " * lead.cell_len) if index else lead) + line for index, line in enumerate(lines)]

    def _write(self, lines: list[Text]) -> None:
        for line in lines:
            line.rstrip()
            self._console.print(line)
