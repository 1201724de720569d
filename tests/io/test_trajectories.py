import numpy as np
import pytest
from numpy.testing import assert_allclose

from hermix.io.files import FileError
from hermix.io.trajectories import read_trajectories

CLEAN = "time,x,y\n0,1.5,-2000\n2,3.25,-1000\n4,5,0\n"
EXPECTED = [[1.5, -2000], [3.25, -1000], [5, 0]]


@pytest.fixture
def read_text(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "tracks.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trajectories(path, ["x", "y"], **options)

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "# " + CLEAN.replace(",", " "),
        "# " + CLEAN,
        "Flight 7,,\nExported,2027,\n,,\n" + CLEAN + ",,\n\n",
        "# one, two, three\n" + CLEAN + "# end\n",
        CLEAN.replace("y\n", "y\ns,m,m\n"),
        ',Y [m],note,X (m),T\n0,0,"a, b",5,4\n1,-2e3,,1.5,0\n2,"-1,000.0",c,3.25,2\n',
        CLEAN.replace("2,3.25", ",,\n# 1,0,0\n2,3.25"),
        "x,y,sector\n1.5,-2000,1\n\n3.25,-1000,1\n5,0,2\n,,\n",
        "x,y\n1.5,-2000\n3.25,-1000\n5,0",
        "t,x,y\n2027-01-31 12:00,1.5,-2000\n2027-01-31 12:01,3.25,-1000\n2027-01-31 12:02,5,0\n",
        CLEAN.replace("time", "time (µs)").encode("cp1252"),
    ],
)
def test_saved_forms_give_same_states(read_text, content):
    assert read_text(content).tolist() == np.reshape(EXPECTED, (1, 3, 1, 2)).tolist()


def test_shuffled_rows_are_grouped_by_trial_and_target(read_text):
    rng = np.random.default_rng(0)
    expected = rng.standard_normal((11, 4, 3, 2))
    rows = [
        f"{trial},{time / 10},{'abc'[target]},{x:.17g},{y:.17g}"
        for trial, time, target in np.ndindex(expected.shape[:3])
        for x, y in [expected[trial, time, target]]
    ]
    assert_allclose(read_text("\n".join(["run,time,id,x,y", *rng.permutation(rows)])), expected)


@pytest.mark.parametrize("name", ["time", "Seconds", "step"])
def test_time_step_must_be_that_of_tracker(read_text, name):
    content = CLEAN.replace("time", name)
    assert_allclose(read_text(content, revisit_time=2).squeeze(), EXPECTED)
    with pytest.raises(FileError, match="time step of 2, but the tracker assumes 60 s"):
        read_text(content, revisit_time=60)


def test_revisit_index_takes_time_step_of_tracker(read_text):
    states = read_text("step,x,y\n2,60,0\n1,0,0\n", revisit_time=60, add_velocities=True)
    assert states.squeeze().tolist() == [[0, 0, 1, 0], [60, 0, 1, 0]]


def test_velocities_are_derivatives(read_text):
    assert_allclose(read_text(CLEAN, add_velocities=True)[0, :, 0, 2:], [[0.875, 500]] * 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no row of numbers"),
        ("0,1,2\n1,2,3\n", "line 1: add a header"),
        (CLEAN.replace("y", "z"), "has no column 'y'"),
        (CLEAN.replace("3.25", ""), "line 3: x is '', which is not a number"),
        (CLEAN.replace("3.25", "nan"), "line 3: x is 'nan'"),
        (CLEAN.replace("3.25", "1e999"), "overflows"),
        (CLEAN.replace("3.25", "3,25"), "line 3: the row has 4 cells"),
        ("x;y\n1,234;5\n2,345;6\n", "line 2: x is '1,234', where the mark may separate"),
        ("x;y\n1.5;5\n2,5;6\n", "line 3: x is '2,5', but earlier cells use another decimal mark"),
        (CLEAN + "4,1,1\n", "line 5: time is '4', which repeats"),
        (CLEAN + "9,1,1\n", "line 5: time is '9', but all targets need the same times, 2 apart"),
        ("id,x,y\na,1,1\na,2,2\nb,3,3\n", "at line 4 has 1,.* has 2. Rows are grouped by 'id'"),
        (CLEAN.replace("time", "time_ms"), "no column named time, but 'time_ms' may be one"),
        ("id,x,y\n#1,1,1\n#1,2,2\nB,3,3\nB,4,4\n", "line 2: '#1' may be data or start a comment"),
        ("x,y\nNA,NA\n1,1\n2,2\n", "line 2: x is 'NA'"),
        ("x,y\n1,1\n,\n2,2\n", "line 3: the row has no values"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_invalid_file_is_refused_with_cause(read_text, content, message):
    with pytest.raises(FileError, match=rf"tracks\.csv.*{message}"):
        read_text(content)
