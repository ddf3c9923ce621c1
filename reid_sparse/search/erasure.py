"""A request to erase from an index, and carrying it out."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reid_sparse.errors import InputError
from reid_sparse.index import Store, erase_before, erase_missing, erase_paths, erase_sightings
from reid_sparse.tables import abbreviate
from reid_sparse.times import moment_in


@dataclass(frozen=True)
class Erasure:
    """What to erase. Each field adds to the others."""

    sightings: Sequence[str] = ()
    paths: Sequence[str | os.PathLike] = ()
    cutoff: float | None = None  # a date
    missing: bool = False
    confirmed: bool = False  # whether `missing` may take whole folders

    def carry_out(self, store: Store, record: Callable[..., None]) -> int:
        """Erases, and calls `record` of the audit log after each kind. Returns the number of items.

        The paths are not recorded, since the names of files are among what erasing removes.
        """
        total = 0
        if self.sightings:
            names = erase_sightings(store, self.sightings)
            record("erase sightings", items=len(names), sightings=names)
            total += len(names)
        if self.paths:
            count, unknown = erase_paths(store, self.paths)
            record("erase paths", items=count, paths=len(self.paths))
            total += count
            if unknown:
                outcome = "would be erased" if store.is_rehearsal else "were erased"
                raise InputError(f"the index holds nothing of {abbreviate(unknown)}; {total} other item(s) {outcome}")
        if self.cutoff is not None:
            date = moment_in(self.cutoff, None).isoformat(timespec="seconds")
            record("begin to erase by age", before=date)  # it takes many transactions, and may be stopped between two
            count = erase_before(store, self.cutoff)
            record("erase by age", items=count, before=date)
            total += count
        if self.missing:
            count = erase_missing(store, self.confirmed)
            record("erase missing", items=count)
            total += count
        return total
