"""Text for the terminal: tables, and short lists."""

from collections.abc import Iterable, Sequence

Table = Sequence[Sequence[str]]  # the first row is the header


def printable(text: str) -> str:
    """Returns the text with escapes in place of control characters, so that a file's name cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def abbreviate(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """Lists the first items, and counts the rest."""
    names = list(map(str, items))
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def format_table(rows: Table, left: Sequence[int] = (0,)) -> str:
    """The columns in `left` are set to the left, and the others to the right. Control characters show as escapes."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([(cell.ljust if n in left else cell.rjust)(widths[n]) for n, cell in enumerate(row)] for row in cells)
    return "\n".join("  " + "   ".join(line).rstrip() for line in lines)
