"""The pieces of Markdown that all tables share."""

from collections.abc import Iterable, Mapping, Sequence


def markdown_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    titles, *body = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([titles, "|---" * len(header) + "|", *body])


def count_of_cores(cores: int | None) -> str:
    if cores is None:
        return "an unrecorded number of cores"
    return "1 core" if cores == 1 else f"{cores} cores"


def hardware(processor: str, cores: int | None) -> str:
    return f"{count_of_cores(cores)} of {processor}" if cores else processor


def commands_block(commands_by_machine: Mapping[str, Iterable[str | None]]) -> str:
    """Returns the commands, under a comment that names their machine. None is a command that was not recorded."""
    lines = []
    for machine, commands in commands_by_machine.items():
        lines.append(f"# On {machine}")
        lines.extend(dict.fromkeys(command or "# (a command that was not recorded)" for command in commands))
    return "\n".join(["```bash", *lines, "```"])


def paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)
