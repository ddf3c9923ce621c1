"""Makes the tables and plots of docs/results.md, and the README's headline figures, from benchmarks/results.

    python -m benchmarks.publish

In a page, it replaces the text between <!-- NAME --> and <!-- end --> by the block of that name.
"""

import re
from pathlib import Path

from benchmarks.publishing.gpu_tables import gpu, gpu_training
from benchmarks.publishing.measured_tables import MEASURED_BLOCKS, reid_headline
from benchmarks.publishing.measurements import MEASUREMENTS_FOLDER, Measurements, load_measurements
from benchmarks.publishing.op_tables import OP_BLOCKS, draw_plots, headline, layer_headline, processors
from benchmarks.publishing.processor_results import ProcessorResults, load_results

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")


def make_blocks(results: ProcessorResults, measurements: Measurements) -> dict[str, str]:
    """Returns the Markdown of each block, by its name."""
    return {
        **{block.__name__: block(results) for block in (processors, layer_headline, headline, gpu, gpu_training)},
        **{name: block.markdown(results) for name, block in OP_BLOCKS.items()},
        **{name: block.markdown(measurements) for name, block in MEASURED_BLOCKS.items()},
        "reid_headline": reid_headline(measurements),
    }


def with_blocks(page: str, blocks: dict[str, str]) -> str:
    """Returns a page's text, with its blocks brought up to date."""

    def marked_block(match: re.Match) -> str:
        return f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", marked_block, page, flags=re.DOTALL)


def main() -> None:
    results = load_results()
    blocks = make_blocks(results, load_measurements(MEASUREMENTS_FOLDER))
    for page in PAGES:
        page.write_text(with_blocks(page.read_text("utf-8"), blocks), "utf-8")
    draw_plots(results, ROOT / "docs" / "images")


if __name__ == "__main__":
    main()
