from pathlib import Path

import pytest

from reid_sparse.errors import InputError
from reid_sparse.tracking import Layout, parse_path

LOCAL = "2026-05-01T09:30:05"


@pytest.mark.parametrize(
    ("path", "camera", "start"),
    [
        ("2026-05-01/09/front_door/30.05.mp4", "front_door", f"{LOCAL}+00:00"),
        ("2026-05/01/09/front_door/30.05.mp4", "front_door", LOCAL),
        ("2026-05-01/001/dav/09/09.30.05-09.40.00[M][0@0][0].dav", "001", LOCAL),
        ("2026-05-01/0/dav/09/0/1/98673/09.30.05-09.40.00[R][0@0][0].dav_", "0", LOCAL),
        ("2026-05-01/NVR_ch1_main_20260501093005_20260501094000.dav", "NVR_ch1", LOCAL),
        ("ch01_20260501093005.mp4", "ch01", LOCAL),
        ("CH01_20260501093005_20260501100000.MP4", "CH01", LOCAL),
        ("192.168.1.64_01_20260501093005250.mp4", "192.168.1.64_01", f"{LOCAL}.250000"),
        ("2026/05/01/Back Yard_01_20260501093005.mp4", "Back Yard_01", LOCAL),
        ("gate/Mp4Record/2026-05-01/RecM02_DST20260501_093005_093042_6732828_983366.mp4", "gate", LOCAL),
        ("phone/PXL_20260501_093005000.mp4", "phone", f"{LOCAL}+00:00"),
        ("phone/VID_20260501_093005.mp4", "phone", LOCAL),
        ("door/2026/05/01/20260501-093005.ts", "door", LOCAL),
        ("2026-05-01/02/2026-05-01 09.30.05.mkv", "02", LOCAL),
        ("2026-05-01/cam3-2026-05-01T09-30-05+0200.mkv", "cam3", f"{LOCAL}+02:00"),
        ("door_20260501093005-20260501094000.mp4", "door", LOCAL),
        ("Camera1/2026-05-01/09-30-05.mp4", "Camera1", LOCAL),
        ("2026/05/01/Corridor1_09-30-05.mp4", "Corridor1", LOCAL),
        ("door.mp4", "door", None),
        ("ch01_20261301093005.mp4", "ch01_20261301093005", None),
        ("00000002026050109300512.mp4", "00000002026050109300512", None),
    ],
)
def test_the_paths_of_recorders(path, camera, start):
    parsed_path = parse_path(Path("/site", path))
    assert (parsed_path.camera, parsed_path.clock and parsed_path.clock.isoformat()) == (camera, start)
    assert parsed_path.recorder_folder == Path("/site")


@pytest.mark.parametrize(
    ("pattern", "path", "start"),
    [
        ("{camera}/%d.%m.%y/%Hh%Mm%Ss.mp4", "door/01.05.26/09h30m05s.MKV", LOCAL),
        ("%Y/**/{camera} (%m%d %H%M%S-%H%M%S)*", "2026/a/b/door (0501 093005-094000) copy.avi", LOCAL),
        ("{camera}-%s", "door-1777627805.mp4", f"{LOCAL}+00:00"),
        ("{camera}/*", "door/1.mp4", None),
    ],
)
def test_a_layout_of_ones_own(pattern, path, start):
    parsed_path = parse_path(Path("/site", path), [Layout.of(pattern, "given")])
    assert (parsed_path.layout, parsed_path.camera, parsed_path.clock and parsed_path.clock.isoformat()) == (
        "given",
        "door",
        start,
    )


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{cam}/%Y", "has {cam}"),
        ("%Y%j", "has %j"),
        ("{camera}/%H%M", "all of %Y"),
        ("*a" * 7, "at most"),
        ("", "must"),
    ],
)
def test_a_wrong_layout_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        Layout.of(pattern, "given")
