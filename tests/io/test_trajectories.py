import numpy as np
import pymap3d
import pytest
from numpy.testing import assert_allclose

from documented_commands import write_documented_files
from hermix import GaussianMixture
from hermix.io.files import FileError, read_document
from hermix.io.trajectories import read_recording
from hermix.problems.catalogue import assemble_experiment
from hermix.settings.config import Settings
from hermix.settings.recording import Recording

CLEAN = "time,x,y\n0,1.5,-2000\n2,3.25,-1000\n4,5,0\n"
EXPECTED = [[1.5, -2000], [3.25, -1000], [5, 0]]


@pytest.fixture
def read_truth(tmp_path):
    def read_content(content, columns=("x", "y"), **keys):
        path = tmp_path / "tracks.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recording(path, columns=columns, **keys)

    return read_content


@pytest.fixture
def read_text(read_truth):
    return lambda content, **keys: read_truth(content, **keys).trajectories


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
        "time,x,y,é\n0,1.5,-2000,é\n2,3.25,-1000,ü\n4,5,0,ö\n".encode("cp1252"),
        CLEAN.replace("5,0", "５,0"),
        CLEAN.replace("2,3.25", "time,x,y\n2,3.25"),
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
    assert_allclose(read_text(content, tracker_revisit_time=2).squeeze(), EXPECTED)
    with pytest.raises(FileError, match="time step of 2, but the tracker assumes 60 s"):
        read_text(content, tracker_revisit_time=60)


def test_revisit_index_takes_time_step_of_tracker(read_text):
    states = read_text("step,x,y\n2,60,0\n1,0,0\n", tracker_revisit_time=60, add_velocities=True)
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
        ("id,x,y\na,1,1\na,2,2\nb,3,3\n", "line 4 has 1 rows,.* 2.*revisit_time.*target_column"),
        (CLEAN.replace("time", "epoch"), "'epoch' may be one; set time_column"),
        ("x,y\n1,1\n#N/A,#N/A\n2,2\n", "line 3: x is '#N/A'"),
        ("x,y\n#DIV/0!,#DIV/0!\n1,1\n2,2\n", "line 2: x is '#DIV/0!'"),
        ("x,y\n1,1\n2,2\n####,####\n", "line 4: x is '####'"),
        (CLEAN.replace("3.25", "10³"), "line 3: x is '10³', which is not a number"),
        (CLEAN.replace("3.25", "1_0"), "line 3: x is '1_0'"),
        (CLEAN.replace("x", "x (furlong)"), "unit 'furlong' of 'x' is no known unit.* columns"),
        (CLEAN.replace("y\n", "y\ns,px,px\n"), "unit 'px' of 'x'"),
        (CLEAN.replace("time", "time (km)"), "unit 'km' of 'time' is no known unit of time"),
        (CLEAN.replace("x", "x (deg)"), "holds degrees; set origin"),
        (CLEAN.replace("\n4,", "\n1700000000000,"), "too large for s; add a unit to time_column"),
        ("t,x,y\n01/02/2027 10:00,1,1\n01/02/2027 10:01,2,2\n", "line 2: .* set time_format"),
        ("callsign,x,y\nA,0,0\nB,1,1\nA,2,2\nB,3,3\n", "'callsign' may label 2 .* target_column"),
        ("t,k,x,y\n0,7,0,0\n1,8,90,0\n2,7,1,0\n3,8,91,0\n", "'k' may label 2 .* target_column"),
        ("id,x,y\n#1,1,1\n#1,2,2\nB,3,3\nB,4,4\n", "line 2: '#1' may be data or start a comment"),
        ("x,y\nNA,NA\n1,1\n2,2\n", "line 2: x is 'NA'"),
        ("x,y\n1,1\n,\n2,2\n", "line 3: the row has no values"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_invalid_file_is_refused_with_cause(read_text, content, message):
    with pytest.raises(FileError, match=rf"tracks\.csv.*{message}"):
        read_text(content)


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("time (min),x (km),y [km/h]", {}),
        ("time_min,X_km,y km/h", {}),
        ("time,x,y\nmin,[km],km/h", {}),
        ("when,x (px),y", {"time_column": "when (60 s)", "columns": ["x (1e3 m)", "y (km/h)"]}),
        ("frame,x (km),y (km/h)", {"frame_rate": 1 / 60}),
    ],
)
def test_units_are_converted(read_truth, header, keys):
    truth = read_truth(f"{header}\n0,1,36\n1,4,36\n", add_velocities=True, **keys)
    assert_allclose(truth.trajectories.squeeze(), [[1000, 10, 50, 0], [4000, 10, 50, 0]])
    assert "no unit" not in truth.description


def test_assumed_units_are_reported_and_raw_numbers_are_kept(read_truth):
    truth = read_truth(CLEAN.replace("y", "y (km)"), ["x", "y (raw)"])
    assert truth.trajectories.squeeze().tolist() == EXPECTED
    assert truth.description.endswith("it is read with x in SI units, time in s.")
    with pytest.raises(FileError, match="gives 'y' in km, but the config says m"):
        read_truth(CLEAN.replace("y", "y (km)"), ["x", "y (m)"])


def test_frames_need_a_frame_rate(read_text):
    content = "frame,x,y\n" + "".join(f"{i},{1.41 * i / 29.97},0\n" for i in range(5))
    with pytest.raises(FileError, match="set frame_rate"):
        read_text(content, add_velocities=True)
    assert_allclose(read_text(content, add_velocities=True, frame_rate=29.97)[..., 2], 1.41)


def test_keys_resolve_ambiguous_columns(read_text):
    content = "callsign,epoch,x,y\nA,01/02/27,0,0\nB,01/02/27,1,1\nA,02/02/27,2,2\nB,02/02/27,3,3\n"
    keys = {"time_column": "epoch", "time_format": "%d/%m/%y", "tracker_revisit_time": 86400}
    assert read_text(content, target_column="callsign", **keys)[0, ..., 0].tolist() == [
        [0, 1],
        [2, 3],
    ]
    assert read_text(content, target_column="", time_column="").shape == (1, 4, 1, 2)


def test_degrees_become_east_north_and_up(read_text):
    content = "longitude,latitude,alt (ft)\n0.001,0,0\n0,0.001,1000\n"
    columns, origin = ["longitude", "latitude", "alt"], {"latitude": 0, "longitude": 0}
    with pytest.raises(FileError, match="'longitude' holds degrees; set origin"):
        read_text(content, columns=columns)
    with pytest.raises(FileError, match="longitude and then latitude"):
        read_text(content, columns=columns[1::-1], origin=origin)
    with pytest.raises(FileError, match="line 3: latitude is '95', which is no latitude"):
        read_text(content.replace("0,0.001", "0,95"), columns=columns, origin=origin)
    # On the equator of WGS 84, a degree is 111,319 m of longitude and 110,574 m of latitude.
    states = read_text(content, columns=columns, origin=origin).squeeze()
    assert_allclose(states, [[111.319, 0, 0], [0, 110.574, 304.8]], atol=0.01)


@pytest.mark.parametrize(("label", "seed"), [("icao24", 0), ("MMSI", 1), ("MMSI", 2)])
def test_windows_hold_only_targets_that_are_present_throughout(read_truth, label, seed):
    """Target i moves east at 3 m/s along the line north = 1000 i, so a state tells its time."""
    rng, rows, spans = np.random.default_rng(seed), [], []
    for target, row_count in enumerate([1, 1138, *rng.integers(2, 600, 8)]):
        intervals = rng.uniform(0.5, 4, row_count) + 100 * (rng.random(row_count) < 0.004)
        times = rng.uniform(0, 500) + intervals.cumsum()
        spans.append([t[[0, -1]] for t in np.split(times, np.flatnonzero(np.diff(times) > 99) + 1)])
        rows += [(time, target) for time in times]
    times, targets = rng.permutation(rows).T
    latitudes, longitudes, _ = pymap3d.enu2geodetic(3 * times, 1000 * targets, 0, 50, 179.99, 0)
    cells = np.column_stack([1.7e9 + times, targets, latitudes, longitudes]).tolist()
    truth = read_truth(
        "\n".join([f"time,{label},lat,lon", *("{},ab{:g},{},{}".format(*c) for c in cells)]),
        ["lon", "lat"],
        origin={"latitude": 50, "longitude": 179.99},
        add_velocities=True,
        revisit_time=5,
        revisits=20,
        targets=3,
    )

    def list_present(start):
        return {i for i, s in enumerate(spans) for a, b in s if a - 0.01 <= start <= b - 99.99}

    for _ in range(50):
        states = truth.sample_states(rng)
        start, targets = states[0, 0, 0] / 3, np.round(states[0, :, 1] / 1000)
        assert len(set(targets) & list_present(start)) == 3
        expected = np.broadcast_arrays(
            3 * (start + 5 * np.arange(21)[:, None]), 1000 * targets, 3, 0
        )
        assert_allclose(states, np.stack(expected, axis=-1), atol=0.05)
    grid = min(span[0][0] for span in spans) + 5 * np.arange(2000)
    assert len(truth.windows) == sum(len(list_present(start)) >= 3 for start in grid)


def test_description_accounts_for_every_row(read_truth):
    rows = [f"{time},a,0,{time / 1000}" for time in (0, 1, 2, 3, 4, 5, 60, 61)]
    rows += ["2,a,0,0.002", "2.5,a,,", "3.5,a,181,91", "4.5,a,20,0", "7,b,0,0", "#N/A,b,0,0"]
    content, origin = "\n".join(["t,id,lon,lat", *rows]), {"latitude": 0, "longitude": 0}
    keys = {"columns": ["lon", "lat"], "origin": origin, "revisit_time": 1, "max_range": 1e5}
    truth = read_truth(content, revisits=3, **keys)
    assert "one of 3 overlapping windows" in truth.description
    assert "span 6 of the file's 14 rows (43%), and 1 of its 2 targets" in truth.description
    assert (
        "3 with a missing value, 1 beyond max_range, 1 that repeat a target's time, 3 in no window"
    ) in truth.description
    with pytest.raises(FileError, match=r"no 10 s have 1 or more .* lasts 5 s. Lower targets"):
        read_truth(content, revisits=10, **keys)
    assert len(read_truth(content, revisits=10, max_gap=55, **keys).windows) == 52
    keys["max_range"] = None  # The jump of 2,200 km now ends the track.
    assert (
        np.abs(
            read_truth(content, revisits=3, **keys).sample_states(np.random.default_rng(0))
        ).max()
        < 500
    )


def test_resampling_an_even_file_keeps_its_trials_and_velocities(read_truth):
    rng = np.random.default_rng(0)
    rows = [f"{r},{2 * t},{i},{rng.normal()},{rng.normal()}" for r, t, i in np.ndindex(2, 6, 3)]
    content = "\n".join(["trial,t,id,x,y", *rows])
    expected = read_truth(content, add_velocities=True).trajectories
    truth = read_truth(content, add_velocities=True, revisit_time=2)
    for states in (truth.sample_states(rng) for _ in range(8)):
        assert min(np.abs(states - trial).max() for trial in expected) < 1e-12


def test_angles_are_interpolated_the_short_way(read_truth):
    truth = read_truth("t,heading (deg)\n0,350\n2,10\n", ["heading"], revisit_time=1)
    assert_allclose(np.cos(truth.states[:, 0]), np.cos(np.radians([350, 0, 10])))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (CLEAN + "4,1,1\n", {"revisit_time": 1}, "line 5: .* another position; set target_column"),
        ("t,id,x,y\n0,1,0,0\n1,2,1,1\n", {"revisit_time": 1}, "no target has two usable rows"),
        ("x,y\n1,1\n#N/A,#N/A\n2,2\n", {"revisit_time": 1}, "line 3: x is '#N/A'"),
        (CLEAN, {"revisit_time": 1e-9}, "over the limit"),
        (CLEAN, {"frame_rate": 25}, "set time_column"),
        (CLEAN, {"targets": 2}, "targets applies only .* set revisit_time"),
    ],
)
def test_invalid_keys_are_refused_with_cause(read_truth, content, keys, message):
    with pytest.raises(ValueError, match=message):
        read_truth(content, **keys)


@pytest.mark.parametrize("base", ["multi_target", "bearing_only"])
def test_models_use_the_revisit_time_of_the_documented_recording(tmp_path, base):
    write_documented_files(tmp_path)
    entry = Settings.parse_config(read_document(tmp_path / "ais.yaml")).problems.own["harbour"]
    keys = entry.model_dump(include=set(Recording.model_fields))
    truth = read_recording(tmp_path / entry.truth, **keys)
    experiment = assemble_experiment(base, {"truth": truth}, revisit_time=entry.revisit_time)
    assert "11 of the file's 12 rows" in experiment.description
    tracker, sensor = experiment.problem.tracker, experiment.problem.sensor
    count = 3 if base == "multi_target" else 1
    belief = GaussianMixture(np.ones((1, count)), [[[0, 0, 1, 0]] * count], [[np.eye(4)] * count])
    assert tracker.predict(belief).means[0, count // 2, 0] == pytest.approx(5)
    if base == "bearing_only":
        assert sensor.apply_action(np.zeros(1), np.zeros(2)).tolist() == [25, 0]
