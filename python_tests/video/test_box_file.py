from pathlib import Path
from types import SimpleNamespace

import pytest

from reid_sparse.errors import InputError
from reid_sparse.tracking.boxes import box_file
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.tracking.footage.frames import Frame
from reid_sparse.video.mot_text import read_rows

ROWS = ["1,-1,10.5,20,30,60,0.9,-1,-1,-1", "1,-1,50,20,30,60,0.45,-1,-1,-1", "3,-1,12,20,30,60.25,0.9,-1,-1,-1"]
CLEAN = "\n".join(ROWS)
FOOTAGE = SimpleNamespace(
    path="door.mp4", frame_count=3, is_cut_short=False, size=(100, 100), largest_size=lambda: (100, 100)
)


def box_file_at(path, **options):
    return BoxFile(path, read_rows(path), **options)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", footage=FOOTAGE, **options):
        (tmp_path / "det.txt").write_bytes(text.encode(encoding))
        file = box_file_at(tmp_path / "det.txt", **options)
        file.check_against(footage)
        tables = [file.find(Frame(number, None)) for number in (1, 2, 3)]
        rows = [
            zip(boxes.frames, boxes.tracks, *boxes.corners.T, boxes.scores.round(3), strict=True) for boxes in tables
        ]
        return [row for of_frame in rows for row in of_frame]

    return read


def test_a_clean_file(read):
    assert read(CLEAN) == [(1, -1, 10.5, 20, 40.5, 80, 1), (1, -1, 50, 20, 80, 80, 0.5), (3, -1, 12, 20, 42, 80.25, 1)]
    assert read("") == []


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\r\n\r\n,,,\r\n"),
        "\ufeffframe,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + CLEAN,
        "# made yesterday\n\nframe id x y w h score\n" + CLEAN,
        "\n".join(reversed(ROWS)),
        CLEAN + "\n" + CLEAN,
        CLEAN.replace("0.9", "90").replace("0.45", "45"),
        "\n".join(",".join(f'"{float(cell):e}"' for cell in row.split(",")) for row in ROWS),
    ],
)
def test_other_ways_of_saving_it_give_the_same(text, read):
    assert read(text) == read(CLEAN) == read(text.lstrip("\ufeff"), encoding="utf-16")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_other_encodings_give_the_same(encoding, read):
    assert read(f"# Eingang Süd\n{CLEAN}", encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("high", "low", "options", "scores"),
    [("2.5", "-0.5", {}, [1, 0, 1]), ("-1.0", "-1.0", {}, [1, 1, 1]), ("7", "3", {"min_score": 4}, [1, 1])],
)
def test_scores_of_any_range(high, low, options, scores, read):
    assert [row[-1] for row in read(CLEAN.replace("0.9", high).replace("0.45", low), **options)] == scores


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n4,-1,1,1,5,9,1", r"det.txt has boxes for frame 4, but the frames of door.mp4 are 1 to 3"),
        (CLEAN + "\n0,-1,1,1,5,9,1", "det.txt has boxes for frame 0"),
        (CLEAN + "\n2,-1,1,1", "line 4 of .*det.txt: it has 4 column"),
        (CLEAN + "\n2,-1,1,nan,5,9,1", "line 4 of .*NaN"),
        (CLEAN + "\n2,-1,,1,5,9,1", "line 4 of"),
        ("frame,id,a,b,x2,y2,score\n" + CLEAN, "column 5 has the title 'x2'"),
        ("id,frame,a,b,c,d,score\n" + CLEAN, "column 1 has the title 'id'"),
        ("1,-1,1,1,5,9,1,2,1\n1,-1,9,1,5,9,1,7,1", "has the classes 2, 7; say which"),
        pytest.param("".join(f"2,-1,{x / 9},1,5,9,1\n" for x in range(501)), "501 boxes in frame 2", id="crowded"),
        pytest.param("1," * 40_000, "line 1 of .*limit of 65536 characters", id="long line"),
        ("1,-1,0.1,0.1,0.2,0.5,1", "must be in pixels"),
        ("1,-1,300,200,30,60,1", "lie outside the upright frames of door.mp4, which are 100 x 100"),
    ],
)
def test_a_file_that_cannot_be_right_is_refused(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("frame,id,x,y,h,w,conf", "{frame},-1,{left},{top},{height},{width},{score}"),
        ("Score;Frame No;X1;Y1;X2;Y2", "{score};{frame};{left};{top};{right};{bottom}"),
        ("frame_id cx cy width height confidence", "{frame} {x} {y} {width} {height} {score}"),
        (
            "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_number",
            "{left},{top},{right},{bottom},14,{score},,Person,{frame}\n1,1,9,9,0,0.9,,car,{frame}",
        ),
        ("", "{frame},-1,{left},{top},{width},{height},{score},0,4\n{frame},-1,1,1,9,9,0.9,1,5"),
        ("", "{frame},-1,{left},{top},{width},{height},{score},1,1.0\n{frame},-1,1,1,9,9,0.9,3,1.0"),
        ("", "{frame},-1,{left},{top},{width},{height},{score},{left},7.25,0"),
    ],
    ids=["h before w", "corners", "middles", "supervision", "boxmot", "CVAT", "a place in the world"],
)
def test_columns_are_read_by_their_titles_and_only_people_count(titles, cells, read):
    lines = [titles]
    for row in ROWS:
        frame, _, left, top, width, height, score = map(float, row.split(",")[:7])
        box = {
            "left": left,
            "top": top,
            "width": width,
            "height": height,
            "right": left + width,
            "bottom": top + height,
        }
        lines.append(cells.format(frame=frame, score=score, x=left + width / 2, y=top + height / 2, **box))
    assert read("\n".join(lines)) == read(CLEAN)


def test_the_class_of_people_can_be_named_by_an_option_or_by_cvats_labels(read, tmp_path):
    text = "1,1,10,20,30,60,1,1,1\n1,2,50,20,30,60,1,2,1"
    assert [row[2] for row in read(text, person_class=2)] == [50]
    with pytest.raises(InputError, match="no column with the numbers of classes"):
        read(CLEAN, person_class=2)
    (tmp_path / "gt.txt").write_text(text)
    (tmp_path / "labels.txt").write_text("car\nperson\n")
    assert [row.left for row in read_rows(tmp_path / "gt.txt")] == [50]


def test_boxes_beyond_the_end_of_a_truncated_video_are_passed_over(read):
    cut_short = SimpleNamespace(**vars(FOOTAGE) | {"is_cut_short": True})
    assert read(CLEAN + "\n9,-1,1,1,5,9,0.9", footage=cut_short) == read(CLEAN)


def test_tracks(read):
    true_tracks = "1,7,10,20,30,60,1,1,1\n1,8,50,20,30,60,0,7,1\n2,7,11,20,30,60,1,1,1"
    assert [row[:2] for row in read(true_tracks, has_tracks=True)] == [(1, 7), (2, 7)]
    with pytest.raises(InputError, match="no track numbers"):
        read(CLEAN, has_tracks=True)
    with pytest.raises(InputError, match="track 7 two boxes in frame 2"):
        read(true_tracks + "\n2,7,40,20,30,60,1,1,1", has_tracks=True)


@pytest.mark.parametrize(
    ("options", "released"),
    [
        ({}, "74b0101cdb14c739055c5c7bec44afab"),
        ({"min_score": 0.95}, "028a01c3df159fa52fd65cded514ef9d"),
        ({"has_tracks": True}, "7d166533c174187aa486039488e2ce6e"),
        ({"min_score": 2}, "cae66941d9efbd404e4d88758ea67670"),
    ],
)
def test_the_fingerprint_is_that_of_release_0_3_0_and_knows_a_file_that_has_grown(
    options, released, tmp_path, monkeypatch
):
    monkeypatch.setattr(box_file, "_BLOCK_ROWS", 2)
    path = tmp_path / "det.txt"
    text = "1,4,10.5,20,30,60,0.9\n1,2,50,20,30,60\n1,2,50,20,30,60,1\n3,4,12,20,30,60.25,1\n"
    path.write_text(text)
    assert box_file_at(path, **options).fingerprint() == box_file_at(path, **options).fingerprint(9) == released
    path.write_text("4,4,14,20,30,60,3\n" + text)
    grown = box_file_at(path, **options)
    assert grown.fingerprint(3) == released != grown.fingerprint(4) == grown.fingerprint()


def test_box_files_keep_no_file_open(tmp_path):
    (tmp_path / "det.txt").write_text(CLEAN)
    open_before = len(list(Path("/dev/fd").iterdir()))
    files = [box_file_at(tmp_path / "det.txt") for _ in range(20)]
    assert len(list(Path("/dev/fd").iterdir())) <= open_before
    assert {len(file.find(Frame(1, None))) for file in files} == {2}
