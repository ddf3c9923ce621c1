"""Tables for the terminal."""

from collections.abc import Sequence

Table = Sequence[Sequence[str]]  # the first row is the header


def format_table(rows: Table, left: Sequence[int] = (0,)) -> str:
    """The columns in `left` are set to the left, and the others to the right. Control characters show as escapes."""
    cells = [[cell if cell.isprintable() else ascii(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([(cell.ljust if n in left else cell.rjust)(widths[n]) for n, cell in enumerate(row)] for row in cells)
    return "\n".join("  " + "   ".join(line).rstrip() for line in lines)
