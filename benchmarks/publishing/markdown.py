"""The pieces of Markdown that all tables share."""

from collections.abc import Iterable, Sequence


def markdown_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    titles, *body = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([titles, "|---" * len(header) + "|", *body])


def count_of_cores(cores: int | None) -> str:
    if cores is None:
        return "an unrecorded number of cores"
    return "1 core" if cores == 1 else f"{cores} cores"


def hardware(processor: str, cores: int | None) -> str:
    return f"{count_of_cores(cores)} of {processor}" if cores else f"{processor}, cores not recorded"


def commands_and_hardware(commands: Iterable[str | None], machines: Iterable[str]) -> str:
    """Says what was run and on what. None stands for a command that was not recorded."""
    lines = dict.fromkeys(command or "# for some figures, no command was recorded" for command in commands)
    return "\n".join([f"On {'; '.join(dict.fromkeys(machines))}:", "", "```bash", *lines, "```"])


def paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)
