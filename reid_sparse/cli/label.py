"""The step `pretrain label`."""

import argparse
import logging
from collections import Counter
from collections.abc import Sequence

from reid_sparse.cli import options
from reid_sparse.errors import InputError
from reid_sparse.tables import Table, format_table, printable

log = logging.getLogger(__name__)

_GROUP_WORDS = {"identity": "people", "track": "tracks", "": "crops"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=options.user_path, metavar="DATA", help="a dataset, a folder or a CSV of crops, or an index")
    add("--out", type=options.user_path, required=True, metavar="FILE", help="the CSV to write")
    add("--words", type=options.user_path, metavar="FILE", help="the attributes and their sentences, in TOML")
    add("--no-identities", action="store_true", help="the folders in DATA are not people: label each crop by itself")
    add(
        "--pool",
        type=options.positive,
        metavar="N",
        help="how many crops of a person or a track are looked at (default: 4)",
    )
    add(
        "--labeller",
        metavar="MODEL",
        help="a SigLIP on the Hugging Face hub, or a folder of its files (default: google/siglip2-base-patch16-224)",
    )
    options.add_overwrite(parser)
    options.add_device(parser)


def _shares_table(names: Sequence[str], labels: Sequence[Sequence[str | None]]) -> Table:
    rows = [["attribute", "unknown", "values"]]
    for name, column in zip(names, zip(*labels, strict=True), strict=True):
        counts = Counter(column)
        unknown = counts.pop(None, 0)
        shares = [f"{value} {count / len(column):.0%}" for value, count in counts.most_common()]
        rows.append([name, f"{unknown / len(column):.0%}", ", ".join(shares)])
    return rows


def run(args: argparse.Namespace) -> None:
    """Have a vision-language model label the attributes of crops. After a kill, the same command goes on."""
    from reid_sparse import labelling
    from reid_sparse.data.csv_dataset import TABLE_SUFFIXES
    from reid_sparse.data.dataset import model_labelled_note
    from reid_sparse.devices import pick_device
    from reid_sparse.files import check_output

    if args.out.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"--out must end in .csv, or no command would read it as a table; got {args.out}")
    check_output(args.out, args.overwrite, inputs=(args.data, args.words))
    device = pick_device(args.device)
    words = labelling.read_words(args.words or labelling.DEFAULT_WORDS)
    source = labelling.open_source(args.data.absolute(), has_identities=not args.no_identities)
    folder = labelling.crops_folder(args.out)
    if source.has_stills and folder.exists() and not (args.overwrite and folder.is_dir()):
        raise InputError(f"{folder} exists, and the index's pictures would go there; use --overwrite or another --out")
    groups = source.groups()
    log.info("Labelling %d %s.", len(groups), _GROUP_WORDS[source.grouped_by])

    labeller = args.labeller or labelling.DEFAULT_LABELLER
    journal = args.out.with_name(f".{args.out.name}.unfinished")
    labels = labelling.label_groups(groups, words, labeller, device, journal, args.pool or labelling.CROPS_PER_GROUP)
    name = labelling.labeller_name(labeller)
    labelling.write_labels(args.out, source, list(words), labels, name, args.overwrite)
    journal.unlink()

    print(format_table(_shares_table(list(words), labels), left=(0, 2)))
    print(printable(f"Wrote {args.out}. {model_labelled_note(name)}"))
    if source.has_stills:
        print(printable(f"The index's pictures are copied to {folder}. Erasing from the index does not reach them."))
    command = "train" if source.grouped_by == "identity" else "adapt [MODEL] --out DIR"
    print(printable(f"Learn from it: reid-sparse {command} --data {args.out}"))
