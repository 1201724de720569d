import copy
from datetime import timedelta

import numpy as np
import pytest
from scipy.stats import norm
from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, RandomWalk
from stonesoup.movable.grid import NStepDirectionalGridMovable
from stonesoup.platform import FixedPlatform, MovingPlatform
from stonesoup.platform.base import Obstacle
from stonesoup.platform.shape import Shape
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.sensor.gas import GasIntensitySensor
from stonesoup.sensor.passive import PassiveElevationBearing
from stonesoup.sensor.radar import radar as radars
from stonesoup.sensor.sensor import SensorSuite
from stonesoup.sensormanager import BruteForceSensorManager, GreedySensorManager
from stonesoup.sensormanager.optimise import OptimizeBruteSensorManager
from stonesoup.sensormanager.reward import (
    AdditiveRewardFunction,
    MultiplicativeRewardFunction,
    UncertaintyRewardFunction,
)
from stonesoup.sensormanager.tree_search import (
    MCTSRolloutSensorManager,
    MonteCarloTreeSearchSensorManager,
)
from stonesoup.types.angle import Angle, Bearing
from stonesoup.types.array import StateVectors
from stonesoup.types.groundtruth import GroundTruthState
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.mixture import GaussianMixture
from stonesoup.types.numeric import Probability
from stonesoup.types.state import (
    GaussianState,
    InformationState,
    ParticleState,
    SqrtGaussianState,
    State,
    StateVector,
    WeightedGaussianState,
)
from stonesoup.types.track import Track

from benchmarks import stonesoup_tutorial as tutorial
from benchmarks.stonesoup_tutorial import PREDICTOR, START_TIME, UPDATER, create_radar
from hermix.integrations.stonesoup import HermiteSensorManager, InformationGainReward, convert_state
from hermix.integrations.stonesoup.field_of_view import detect_states, find_reproduced_class

END_TIME = START_TIME + timedelta(seconds=1)
COARSE_RESOLUTION = Angle(np.radians(10))
REWARD = InformationGainReward(PREDICTOR)
UNCERTAINTY_REWARD = UncertaintyRewardFunction(PREDICTOR, UPDATER)


def create_state(degrees, variance=1.0, distance=100, **properties):
    """Return a stationary state at a bearing from the radar's default position."""
    x, y = 10 + distance * np.cos(np.radians(degrees)), distance * np.sin(np.radians(degrees))
    cls = WeightedGaussianState if properties else GaussianState
    return cls([x, 0, y, 0], np.diag([variance, 0.1] * 2), START_TIME, **properties)


def create_track(*arguments):
    return Track([create_state(*arguments)])


def create_mixture_track(*bearings):
    return Track([GaussianMixture([create_state(bearing, weight=1) for bearing in bearings])])


def create_pointed_radar(degrees, **overrides):
    return create_radar(dwell_centre=StateVector([np.radians(degrees)]), **overrides)


def compute_kalman_gain(track, *sensors):
    """Return the entropy reduction from Stone Soup's own updates."""
    state = prediction = PREDICTOR.predict(track, timestamp=END_TIME)
    for sensor in sensors:
        (detection,) = sensor.measure({GroundTruthState(prediction.mean, END_TIME)}, noise=False)
        state = UPDATER.update(SingleHypothesis(state, detection))
    return np.log(np.linalg.det(prediction.covar) / np.linalg.det(state.covar)) / 2


def choose_config(tracks, *sensors, reward=REWARD, **properties):
    manager = HermiteSensorManager(set(sensors), reward_function=reward, **properties)
    (config,), (value,) = manager.choose_actions(tracks, END_TIME, return_reward=True)
    assert value == pytest.approx(reward(config, tracks, END_TIME), abs=2 * reward.tol)
    return config, value


def execute_dwell(config, sensor):
    sensor = copy.deepcopy(original := sensor)
    sensor.add_actions(config[original])
    sensor.act(END_TIME)
    return np.degrees(float(sensor.dwell_centre[0, 0]))


class CustomRadar(radars.RadarRotatingBearingRange):
    def is_detectable(self, state, measurement_model=None):
        return state.state_vector[2, 0] > 0 and super().is_detectable(state, measurement_model)


COVARIANCE = np.array([[4.0, 1], [1, 2]])


@pytest.mark.parametrize(
    "state",
    [
        GaussianState([1, Bearing(2)], COVARIANCE),
        SqrtGaussianState([1, 2], np.linalg.cholesky(COVARIANCE)),
        InformationState(np.linalg.solve(COVARIANCE, [1, 2]), np.linalg.inv(COVARIANCE)),
        Track([GaussianState([0, 0], np.eye(2)), GaussianState([1, 2], COVARIANCE)]),
    ],
)
def test_gaussian_forms_convert_to_one_component(state):
    mixture = convert_state(state)
    np.testing.assert_allclose(mixture.means, [[1, 2]])
    np.testing.assert_allclose(mixture.covariances, [COVARIANCE])


@pytest.mark.parametrize("unit", [1, Probability(-2000, log_value=True)])
def test_mixture_converts_when_component_count_equals_dimension(unit):
    components = [
        WeightedGaussianState([1, 2], COVARIANCE, weight=Probability(3) * unit),
        WeightedGaussianState([5, 7], np.eye(2), weight=unit),
    ]
    mixture = convert_state(GaussianMixture(components))
    np.testing.assert_allclose(mixture.weights, [0.75, 0.25])
    np.testing.assert_array_equal(mixture.means, [[1, 2], [5, 7]])
    np.testing.assert_allclose(mixture.covariances, [COVARIANCE, np.eye(2)])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (Track(), "empty Track"),
        (GaussianMixture(), "empty GaussianMixture"),
        (State([1]), "not State"),
        (ParticleState(StateVectors([[1, 2]]), weight=[0.5, 0.5]), "from_samples"),
        (GaussianMixture([WeightedGaussianState([0], [[1]], weight=0)]), "weights"),
    ],
)
def test_invalid_state_is_refused(state, message):
    with pytest.raises(ValueError, match=message):
        convert_state(state)


def create_wall():
    shape = Shape(np.array([[-1, -1, 1, 1], [-20, 20, 20, -20]]))
    return Obstacle(
        shape=shape,
        states=State([30, 0]),
        position_mapping=(0, 1),
        orientation=StateVector([0, 0, 0]),
    )


ROTATING = {"dwell_centre": StateVector([2.5]), "rpm": 60, "fov_angle": 2.0}
TILTING = ROTATING | {"tilt_centre": StateVector([0.3]), "vertical_extent": 1.0}


@pytest.mark.parametrize(
    ("cls", "measurement_count", "mapping", "properties"),
    [
        (radars.RadarBearingRange, 2, (0, 2), {"obstacles": {create_wall()}}),
        (radars.RadarBearing, 1, (0, 2), {}),
        (radars.RadarBearingRange, 2, (0, 2, 4), {}),  # The planar range decides.
        (radars.RadarRotatingBearingRange, 2, (0, 2, 4), ROTATING),
        (radars.RadarRotatingBearingRange, 2, (0, 2), ROTATING),
        (radars.RadarRotatingBearingRange, 2, (0, 2), ROTATING | {"fov_angle": 7.0}),
        (radars.RadarRotatingBearing, 1, (0, 2), ROTATING),
        (radars.RadarElevationBearingRange, 3, (0, 2, 4), {}),
        (radars.RadarRotatingElevationBearingRange, 3, (0, 2, 4), TILTING),
        (radars.RadarBearingRangeRate, 3, (0, 2, 4), {}),
        (radars.RadarBearingRangeRate2D, 3, (0, 2), {"velocity_mapping": (1, 3)}),
        (radars.RadarElevationBearingRangeRate, 4, (0, 2, 4), {}),
        (PassiveElevationBearing, 2, (0, 2, 4), {}),
    ],
)
def test_vectorised_field_of_view_equals_is_detectable(cls, measurement_count, mapping, properties):
    is_passive = cls is PassiveElevationBearing
    sensor = cls(
        ndim_state=6,
        noise_covar=np.eye(measurement_count),
        position=StateVector([5, -3, 8][: len(mapping)]),
        orientation=StateVector([0.2, -0.1, 0.7] if len(mapping) == 3 else [0, 0, 0.7]),
        **({"mapping": mapping} if is_passive else {"position_mapping": mapping, "max_range": 70}),
        **properties,
    )
    states, model = np.random.default_rng(0).normal(0, 40, (200, 6)), sensor.measurement_model
    expected = [np.all(sensor.is_detectable(GroundTruthState(state), model)) for state in states]
    assert find_reproduced_class(sensor)
    assert any(expected)
    np.testing.assert_array_equal(
        detect_states(sensor, model, states, model.rotation_matrix[None]), [expected]
    )


@pytest.mark.parametrize("degrees", [0, 77, 180])
def test_reward_equals_entropy_reduction_of_the_kalman_update(degrees):
    sensor, tracks = (
        create_pointed_radar(degrees),
        [create_track(degrees), create_track(degrees + 90)],
    )
    expected = compute_kalman_gain(tracks[0], sensor)
    assert REWARD({sensor: []}, tracks, END_TIME) == pytest.approx(expected, abs=1e-5)


def test_reward_is_weighted_by_the_probability_of_the_field_of_view():
    track = create_track(14, 9)
    probability = norm.cdf(100 * np.sin(np.radians(1)) / np.sqrt(9.1))
    expected = probability * compute_kalman_gain(track, create_pointed_radar(0))
    assert REWARD({create_pointed_radar(0): []}, [track], END_TIME) == pytest.approx(
        expected, rel=0.02
    )


def test_two_sensors_make_one_joint_measurement():
    track, sensors = (
        create_track(0, 4),
        [create_pointed_radar(0), create_pointed_radar(-90, position=(110, 80))],
    )
    reward = REWARD({sensor: [] for sensor in sensors}, [track], END_TIME)
    assert reward == pytest.approx(compute_kalman_gain(track, *sensors), abs=1e-5)
    assert reward < sum(compute_kalman_gain(track, sensor) for sensor in sensors) - 1


def test_observing_one_of_two_modes_also_identifies_the_mode():
    sensor = create_pointed_radar(0)
    expected = np.log(2) + compute_kalman_gain(create_track(0), sensor) / 2
    reward = REWARD({sensor: []}, [create_mixture_track(0, 90)], END_TIME)
    assert reward == pytest.approx(expected, abs=REWARD.tol)


def test_mixture_across_the_bearing_cut_equals_the_rotated_one():
    sensor = create_radar(fov_angle=2 * np.pi)
    front, back = (
        REWARD({sensor: []}, [create_mixture_track(bearing - 0.3, bearing + 0.3)], END_TIME)
        for bearing in (0, 180)
    )
    assert back == pytest.approx(front, abs=2 * REWARD.tol)


def test_overridden_is_detectable_is_respected():
    sensor = create_radar(cls=CustomRadar, resolution=COARSE_RESOLUTION)
    config, value = choose_config([visible := create_track(60), create_track(-60, 9)], sensor)
    assert abs(execute_dwell(config, sensor) - 60) < 15
    assert value == pytest.approx(compute_kalman_gain(visible, create_pointed_radar(60)), abs=1e-5)


@pytest.mark.parametrize(
    "cls", [BruteForceSensorManager, GreedySensorManager, OptimizeBruteSensorManager]
)
def test_stone_soup_managers_accept_the_reward(cls):
    sensor = create_radar(resolution=COARSE_RESOLUTION, rpm=30)
    tracks = {create_track(-100), create_track(40, 4)}
    options = {"n_grid_points": 37} if cls is OptimizeBruteSensorManager else {}
    (config,) = cls({sensor}, reward_function=REWARD, **options).choose_actions(tracks, END_TIME)
    assert abs(execute_dwell(config, sensor) - 40) < 15


@pytest.mark.parametrize("seed", range(8))
def test_manager_attains_the_brute_force_reward(seed):
    rng = np.random.default_rng(seed)
    sensor = create_pointed_radar(
        rng.uniform(-180, 180),
        resolution=COARSE_RESOLUTION,
        rpm=rng.choice([10, 30]),
        orientation=StateVector([0, 0, rng.uniform(-3, 3)]),
    )
    tracks = [create_track(rng.uniform(-180, 180), rng.uniform(1, 200)) for _ in range(6)]
    if seed % 2:
        tracks.append(create_mixture_track(*rng.uniform(-180, 180, 3)))
    brute_force = BruteForceSensorManager({sensor}, reward_function=REWARD)
    _, (expected,) = brute_force.choose_actions(tracks, END_TIME, return_reward=True)
    assert choose_config(tracks, sensor)[1] == pytest.approx(expected, abs=2 * REWARD.tol)


def test_manager_reaches_the_limit_of_a_rotation_between_grid_steps():
    sensor, tracks = create_radar(resolution=COARSE_RESOLUTION, rpm=8), [create_track(-60)]
    config, value = choose_config(tracks, sensor)
    assert execute_dwell(config, sensor) == pytest.approx(-48, abs=0.01)
    assert value > 0.5


def test_dwell_is_centred_on_tracks_across_the_bearing_cut():
    sensor = create_pointed_radar(150, rpm=10)
    config, _ = choose_config([create_track(178), create_track(-168)], sensor)
    assert execute_dwell(config, sensor) == pytest.approx(-175, abs=0.01)


@pytest.mark.parametrize(("bearings", "expected"), [([], 0), ([-120], -30)])
def test_radar_with_no_reachable_track_holds_or_turns_towards_a_track(bearings, expected):
    sensor = create_radar(rpm=5)
    config, value = choose_config([create_track(bearing) for bearing in bearings], sensor)
    assert (execute_dwell(config, sensor), value) == pytest.approx((expected, 0), abs=0.01)


def test_several_radars_divide_the_tracks():
    sensors = [create_radar(position=(10, offset)) for offset in (0, 1, 2)]
    config, _ = choose_config([create_track(bearing, 9) for bearing in (-120, 0, 120)], *sensors)
    dwells = sorted(execute_dwell(config, sensor) for sensor in sensors)
    np.testing.assert_allclose(dwells, [-120, 0, 120], atol=3)


def test_dwell_and_tilt_cover_two_tracks_at_once():
    sensor = radars.RadarRotatingElevationBearingRange(
        position_mapping=(0, 1, 2),
        ndim_state=3,
        noise_covar=np.diag([1e-4, 1e-4, 1]),
        position=StateVector([0, 0, 0]),
        **TILTING | {"fov_angle": 0.3, "vertical_extent": 0.3},
    )
    sensor.timestamp = START_TIME
    predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([RandomWalk(0.1)] * 3))
    positions = [[-80, -50, 40], [-72, -60, 45], [90, 10, -20]]
    tracks = [Track([GaussianState(mean, 2 * np.eye(3), START_TIME)]) for mean in positions]
    config, _ = choose_config(tracks, sensor, reward=InformationGainReward(predictor))
    sensor.add_actions(config[sensor])
    sensor.act(END_TIME)
    assert [sensor.is_detectable(track.state) for track in tracks] == [True, True, False]


def create_grid_platform(sensor, position):
    controller = NStepDirectionalGridMovable([State(position, START_TIME)], (0, 1), resolution=10)
    return FixedPlatform(movement_controller=controller, sensors=[sensor])


def test_platform_moves_its_radar_into_range():
    sensor = create_radar(position=None, max_range=95)
    platform = create_grid_platform(sensor, [10, 0])
    config, value = choose_config([create_track(90)], platforms={platform})
    np.testing.assert_array_equal(config[platform][0].target_value.ravel(), [10, 10])
    assert value > 0.5
    assert config[sensor][0].target_value.degrees == pytest.approx(90)


def test_manager_predicts_each_track_once_and_modifies_nothing():
    priors = []

    class RecordingPredictor(KalmanPredictor):
        def predict(self, prior, **keywords):
            priors.append(prior)
            return super().predict(prior, **keywords)

    reward = InformationGainReward(RecordingPredictor(tutorial.TRANSITION_MODEL))
    sensors = {create_radar(), create_radar(position=(0, 5))}
    tracks = [create_track(50), create_track(-50)]
    HermiteSensorManager(sensors, reward_function=reward).choose_actions(tracks, END_TIME)
    assert priors == [track.state for track in tracks]
    assert [len(track) for track in tracks] == [1, 1]
    for sensor in sensors:
        assert (sensor.timestamp, sensor.dwell_centre[0, 0]) == (START_TIME, 0)
        assert not sensor.scheduled_actions


def test_alternative_configs_are_distinct_and_ordered():
    sensor, tracks = create_radar(resolution=COARSE_RESOLUTION), [create_track(42, 100)]
    manager = HermiteSensorManager({sensor}, reward_function=REWARD)
    configs, rewards = manager.choose_actions(tracks, END_TIME, nchoose=3, return_reward=True)
    assert [round(execute_dwell(config, sensor)) for config in configs] == [40, 50, 30]
    np.testing.assert_allclose(rewards, [REWARD(config, tracks, END_TIME) for config in configs])


@pytest.mark.parametrize(
    ("sensor", "reward", "nchoose", "message"),
    [
        (create_radar(), None, 1, "reward_function must be a reward"),
        (create_radar(), REWARD, 0, "nchoose must be an integer of at least 1, not 0"),
        (create_radar(ndim_state=6), REWARD, 1, "ndim_state=6, but a track has 4"),
        (create_radar(noise_covar=np.zeros((2, 2))), REWARD, 1, "noise_covar .* positive definite"),
    ],
)
def test_invalid_manager_argument_is_named(sensor, reward, nchoose, message):
    manager = HermiteSensorManager({sensor}, reward_function=reward)
    with pytest.raises(ValueError, match=message):
        manager.choose_actions([create_track(0)], END_TIME, nchoose)


@pytest.mark.parametrize("member", ["is_visible", "is_detectable", "measure"])
def test_sensor_subclass_detects_what_stone_soups_reward_detects(member):
    def is_visible(_, state):
        return state.metadata["is_friendly"]

    def is_detectable(self, state, measurement_model=None):
        in_range = measurement_model.function(state)[1, 0] < 150
        return in_range and is_visible(self, state)

    def measure(self, ground_truths, noise=True):
        truths = {truth for truth in ground_truths if is_visible(self, truth)}
        return radars.RadarRotatingBearingRange.measure(self, truths, noise)

    methods = {function.__name__: function for function in (is_visible, is_detectable, measure)}
    base = radars.RadarRotatingBearingRange
    sensor = create_radar(cls=type(base)("Subclass", (base,), {member: methods[member]}))
    for is_friendly in True, False:
        track = Track([create_state(0)], init_metadata={"is_friendly": is_friendly})
        assert (UNCERTAINTY_REWARD({sensor: []}, {track}, END_TIME) > 0) == is_friendly
        expected = is_friendly * compute_kalman_gain(track, create_radar())
        assert REWARD({sensor: []}, {track}, END_TIME) == pytest.approx(expected, abs=1e-5)


def test_sensor_suite_makes_one_joint_measurement():
    track = create_track(0, 4)
    sensors = [create_pointed_radar(0), create_pointed_radar(-90, position=(110, 80))]
    suite = SensorSuite(sensors, set(), position=StateVector([0, 0]))
    expected = compute_kalman_gain(track, *sensors)
    assert REWARD({suite: []}, [track], END_TIME) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("convert", [GaussianMixture, lambda states: [Track([s]) for s in states]])
def test_intensity_weights_each_component(convert):
    weights = {60: 0.99, -100: 1e-4, -105: 1e-4}
    states = [create_state(degrees, weight=weight) for degrees, weight in weights.items()]
    config, value = choose_config(convert(states), sensor := create_radar())
    assert execute_dwell(config, sensor) == pytest.approx(60, abs=1)
    expected = 0.99 * compute_kalman_gain(create_track(60), create_pointed_radar(60))
    assert value == pytest.approx(expected, abs=1e-5)


def create_particle_track(degrees, variance):
    state = create_state(degrees, variance)
    vectors = np.random.default_rng(0).multivariate_normal(state.mean.ravel(), state.covar, 2000)
    weights = np.full(2000, 1 / 2000)
    return Track([ParticleState(StateVectors(vectors.T), START_TIME, weight=weights)])


@pytest.mark.parametrize("degrees", [40, 180])
def test_particles_of_a_gaussian_gain_as_much_as_the_gaussian(degrees):
    tracks = [create_particle_track(degrees, 4), create_particle_track(-90, 1)]
    config, value = choose_config(
        tracks, sensor := create_radar(), reward=InformationGainReward(None)
    )
    assert abs(execute_dwell(config, sensor)) == pytest.approx(degrees, abs=1)
    variances = np.array([1, (100 * np.radians(0.5)) ** 2])
    # A measurement's KL divergence has a deviation of 0.8, and the reward averages 32 of them.
    assert value == pytest.approx(np.log1p(4 / variances).sum() / 2, abs=3 * 0.8 / 32**0.5)


def test_particles_are_scored_by_a_likelihood_that_is_not_gaussian():
    sources = np.array([[0, 0, 0, 5, 4, 0, 1, 8], [0, 500, 0, 5, 4, 0, 1, 8]], dtype=float)
    track = Track([ParticleState(StateVectors(sources.T), START_TIME, weight=np.full(2, 0.5))])
    for y, expected in (0, np.log(2)), (-500, 0):  # A plume either tells them apart or is absent.
        position = StateVector([-1, y, 0])
        sensor = GasIntensitySensor(
            standard_deviation_percentage=0.1, missed_detection_probability=0, position=position
        )
        reward = InformationGainReward(None)({sensor: []}, [track], END_TIME)
        assert reward == pytest.approx(expected, abs=1e-3)


def test_moving_platform_is_scored_where_it_will_be():
    sensor = create_radar(position=None, fov_angle=np.radians(10))
    platform = MovingPlatform(
        states=State([10, 50, 0, 0], START_TIME),
        position_mapping=(0, 2),
        transition_model=tutorial.TRANSITION_MODEL,
        sensors=[sensor],
    )
    track = create_track(90)
    configs = [choose_config([track], platforms={platform})[0], choose_config([track], sensor)[0]]
    assert len(platform.states) == 1
    platform.move(END_TIME, noise=False)
    for config in configs:
        assert execute_dwell(config, sensor) == pytest.approx(
            np.degrees(np.arctan2(100, -50)), abs=1
        )


def test_two_movable_platforms_attain_the_brute_force_reward():
    def create_sensor():
        return radars.RadarBearingRange((0, 2), np.diag([1e-4, 1]), ndim_state=4, max_range=95)

    platforms = {create_grid_platform(create_sensor(), position) for position in ([10, 0], [20, 0])}
    tracks = [create_track(90), create_track(0, 4, 110)]
    brute_force = BruteForceSensorManager(platforms=platforms, reward_function=REWARD)
    _, (expected,) = brute_force.choose_actions(tracks, END_TIME, return_reward=True)
    assert expected > 2
    assert choose_config(tracks, platforms=platforms)[1] == pytest.approx(expected)


@pytest.mark.parametrize("cls", [AdditiveRewardFunction, MultiplicativeRewardFunction])
def test_manager_maximises_a_composite_reward(cls):
    sensor, tracks = create_radar(), [create_track(-100), create_track(30, 4), create_track(55, 4)]
    manager = HermiteSensorManager({sensor}, reward_function=cls([REWARD, UNCERTAINTY_REWARD]))
    (config,) = manager.choose_actions(tracks, END_TIME)
    assert 40 <= execute_dwell(config, sensor) <= 45


@pytest.mark.parametrize("cls", [MonteCarloTreeSearchSensorManager, MCTSRolloutSensorManager])
def test_tree_search_accepts_the_reward(cls):
    sensor = create_radar(resolution=Angle(np.radians(90)), rpm=15)
    reward = InformationGainReward(PREDICTOR, return_tracks=True)
    manager = cls({sensor}, reward_function=reward, niterations=20, search_depth=1)
    np.random.seed(0)  # noqa: NPY002 (Stone Soup's tree search uses the global generator)
    (config,) = manager.choose_actions({create_track(90, 25)}, END_TIME)
    assert execute_dwell(config, sensor) == pytest.approx(90, abs=0.01)


def test_returned_tracks_are_updated_copies():
    tracks = [create_track(0, 4), create_mixture_track(90, 120)]
    reward = InformationGainReward(PREDICTOR, return_tracks=True)
    value, updated = reward({create_radar(): []}, tracks, END_TIME)
    observed, missed = ({track.id: track for track in updated}[track.id] for track in tracks)
    prediction = PREDICTOR.predict(tracks[0], timestamp=END_TIME)
    assert np.log(
        np.linalg.det(prediction.covar) / np.linalg.det(observed.covar)
    ) / 2 == pytest.approx(value)
    assert [state.timestamp for state in missed.state] == [END_TIME] * 2
    assert [len(track) for track in tracks] == [1, 1]
