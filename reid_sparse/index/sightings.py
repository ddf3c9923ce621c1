"""What an index keeps of one person's passage through a video."""

from dataclasses import dataclass, field, replace
from typing import Any

Box = tuple[float, float, float, float]  # x1, y1, x2, y2, in its frame


@dataclass(frozen=True)
class Still:
    """A crop that was cut from a video."""

    frame: int  # counted from 1
    second: float  # from the start of the video
    box: Box
    quality: float  # higher for a larger and clearer view
    jpeg: bytes = field(repr=False)


@dataclass(frozen=True)
class Sighting:
    """One track. Frames count from 1, and seconds from the start of the video that it begins in.

    Where the person walks on into the camera's next videos, both count on through these.
    """

    first_frame: int
    last_frame: int
    first_second: float
    last_second: float
    boxes: dict[int, Box] = field(repr=False)  # by frame: one for each second, and the last
    seen_with: tuple[int, ...]  # the tracks that share a frame with it, and so are other people
    stills: tuple[Still, ...]  # the crops that stand for it, in the order of time
    frame_size: tuple[int, int]  # width, height
    scene: bytes = field(repr=False)  # a small JPEG of the best still's frame, with all but this person blurred
    run: str = ""  # tells one tracking of its video from another, whose numbers mean other people

    @property
    def duration(self) -> float:
        return self.last_second - self.first_second

    @property
    def best(self) -> Still:
        """The still of the highest quality."""
        return max(self.stills, key=lambda still: still.quality)

    def shifted(self, frames: int, seconds: float) -> "Sighting":
        """Returns a copy with these numbers added to all its frames and times."""

        def shift(second: float) -> float:
            return round(second + seconds, 6)

        return replace(
            self,
            first_frame=self.first_frame + frames,
            last_frame=self.last_frame + frames,
            first_second=shift(self.first_second),
            last_second=shift(self.last_second),
            boxes={frame + frames: box for frame, box in self.boxes.items()},
            stills=tuple(
                replace(still, frame=still.frame + frames, second=shift(still.second)) for still in self.stills
            ),
        )

    def encode(self) -> tuple[dict[str, Any], bytes]:
        """Returns its fields for JSON, with a length in place of each picture; and the pictures, one after another."""
        stills = [vars(still) | {"jpeg": len(still.jpeg)} for still in self.stills]
        fields = vars(self) | {"stills": stills, "scene": len(self.scene)}
        return fields, b"".join(still.jpeg for still in self.stills) + self.scene

    @classmethod
    def decode(cls, fields: dict[str, Any], pictures: bytes) -> "Sighting":
        """Reads what `encode` gave. Padding after the pictures is ignored."""
        stills = []
        start = 0
        for still in fields["stills"]:
            end = start + still["jpeg"]
            stills.append(Still(**still | {"box": tuple(still["box"]), "jpeg": pictures[start:end]}))
            start = end
        decoded: dict[str, Any] = {
            "boxes": {int(frame): tuple(box) for frame, box in fields["boxes"].items()},
            "seen_with": tuple(fields["seen_with"]),
            "stills": tuple(stills),
            "frame_size": tuple(fields["frame_size"]),
            "scene": pictures[start : start + fields["scene"]],
        }
        return cls(**fields | decoded)
