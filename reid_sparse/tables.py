"""Text for the terminal: tables, and short lists."""

from collections.abc import Iterable, Sequence

Table = Sequence[Sequence[str]]  # the first row is the header


def printable(text: str) -> str:
    """Returns the text with escapes in place of control characters, so that a file's name cannot steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def abbreviate(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Lists the first items, and counts the rest."""
    names = list(map(str, items))
    text = separator.join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text


def format_table(rows: Table, left: Sequence[int] = (0,)) -> str:
    """Returns the rows as lines of aligned columns. Control characters show as escapes.

    The columns whose numbers are in `left` are set to the left, and the others to the right.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padded.append(cell.ljust(width) if column in left else cell.rjust(width))
        lines.append("  " + "   ".join(padded).rstrip())
    return "\n".join(lines)
