"""The items that a user has confirmed to be the person, or has rejected."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from reid_sparse.errors import InputError
from reid_sparse.index import Index, IndexEntry, SightingEntry, find_items

MAX_FEEDBACK_ITEMS = 1000

Addresses = str | os.PathLike | Iterable[str | os.PathLike] | None


def address_list(addresses: Addresses) -> list[str]:
    """Returns one address, several or none as a list."""
    return [str(addresses)] if isinstance(addresses, str | os.PathLike) else list(map(str, addresses or ()))


@dataclass(frozen=True)
class Feedback:
    """Items of the index. A search lists none of them."""

    confirmed: tuple[IndexEntry, ...] = ()
    rejected: tuple[IndexEntry, ...] = ()

    @classmethod
    def find(cls, index: Index, confirmed: Addresses, rejected: Addresses) -> "Feedback":
        """Looks the items up by their addresses, or raises InputError."""
        groups = address_list(confirmed), address_list(rejected)
        if sum(map(len, groups)) > MAX_FEEDBACK_ITEMS:
            raise InputError(f"a search takes at most {MAX_FEEDBACK_ITEMS:,} confirmed and rejected sightings")
        confirmed_entries, rejected_entries = (find_items(index.store, group) for group in groups)
        rejected_keys = {entry.key for entry in rejected_entries}
        for entry in confirmed_entries:
            if entry.key in rejected_keys:
                raise InputError(f"{entry.name} is both confirmed and rejected")
        return cls(tuple(confirmed_entries), tuple(rejected_entries))

    @property
    def judged(self) -> tuple[IndexEntry, ...]:
        return self.confirmed + self.rejected

    @property
    def confirmed_sightings(self) -> list[SightingEntry]:
        return [entry for entry in self.confirmed if isinstance(entry, SightingEntry)]

    def rules_out(self, entry: IndexEntry) -> bool:
        """Returns whether an item shares a frame with a confirmed sighting, and so is somebody else."""
        return isinstance(entry, SightingEntry) and any(
            entry.recording.stream == confirmed.recording.stream and entry.tags.track in confirmed.sighting.seen_with
            for confirmed in self.confirmed_sightings
        )


NO_FEEDBACK = Feedback()
