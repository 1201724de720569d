# Every setting, at its default except mixtures.files. README.md here gives limits and origins.
# Edit and run Snakemake again: only what an edit affects is rebuilt.

seed: 0 # The root of every random stream.

# The 1-D benchmark (§7): Y = aX + W, and a kernel on each residual X - bY.
parzen:
  gain: 2 # The gain a.
  samples: 100 # Samples of X and Y.
  source_weights: [0.4, 0.6] # Weights of X's components.
  source_means: [-1, 1] # Their means.
  source_deviations: [0.5, 1] # Their standard deviations.
  noise: 0.2 # The standard deviation of W.
  kernel_width: 0.2 # The kernel's standard deviation.
  lowest: -2 # The minimum b.
  highest: 6 # The maximum b.
  points: 161 # Values of b.

# The 2-D benchmark (§8): five components, of which one moves along (c, c).
planar:
  points: 61 # Values of c from -3 to 3.
  splits: 20 # Splitting steps for the split Taylor estimate.

# The paper scenario, and how the trials of every scenario are run.
radar:
  turn_rates: [2, 4, 6, 8, 10, 12] # True turn rates, °/s. The paper gives the range, not the step.
  revisits: 30 # Revisits in a trial.
  revisit_time: 2.8 # Time between revisits, s.
  distance: 20000 # Starting range, m.
  bearing: 0 # Starting azimuth, °.
  speed: 250 # Starting speed on a random heading, m/s.
  earliest_turn: 3 # First revisit at which the turn may start.
  latest_turn: 8 # Last revisit at which it may start.
  turn_length: 15 # Revisits that the turn lasts.
  truth_noise: 1 # The target's white acceleration, m/s².
  hypotheses: [6, 0, -6] # The tracker's turn rates, °/s.
  initial_weights: [0.25, 0.5, 0.25] # The initial weight of each hypothesis.
  stay_probability: 0.9 # Probability that a hypothesis persists for a revisit.
  tracker_noise: 15 # The tracker's white acceleration, m/s².
  position_error: 30 # Initial error in each position, m.
  velocity_error: 10 # Initial error in each velocity, m/s.
  gate_width: 300 # The beam's width in range, m.
  azimuth_width: 0.86 # The beam's width in azimuth, °.
  beam_scale: 1 # A factor on both widths, for sweeps.
  snr: 30 # Signal-to-noise ratio at the beam's centre, dB.
  false_alarm: 1e-6 # False-alarm probability.
  range_noise: 15 # Measurement noise in range, m.
  azimuth_noise: 0.045 # Measurement noise in azimuth, °.
  noise_follows_gain: false # Scale the noise variance by (1 + SNR)/(1 + SNR · gain).
  entropy_of: position # The variable whose entropy is the objective: position or state.
  entropy_order: 3 # Gauss–Hermite order for each entropy.
  telescoped: false # Use the telescoped estimator for each entropy.
  measurement_order: 3 # Order of the average over measurements.
  detection_order: 5 # Order of the average detection probability.
  lag: 1 # The nominal action: 0 at the prediction, 1 at the last estimate.
  coordinate_scale: 1.05 # Beam widths per unit of u, near u = 0.
  coordinate_limit: 6 # The farthest action from nominal, in beam widths.
  box: 2 # Every policy chooses u within ±box on each axis.
  taylor_step: 0.1 # The step of Taylor's differences, in u.
  gate_radius: 2 # A beam error up to this is inside the gate.
  clusters: 50 # Trial clusters in each scenario, and in each replication.
  replications: 20 # Independent repeats of the paper scenario, pooled for the verdicts.
  clusters_per_job: 25 # Trial clusters in one job. No number depends on it.
  # Your own policies, each as name: path/to/file.py:function.
  policies:
  inputs: null # Files or glob patterns that a subprocess of your policies reads.

# Paired bootstrap intervals over trial clusters.
bootstrap:
  method: studentised # The kind of interval: studentised (symmetric) or percentile.
  resamples: 10000 # Resamples of the trial clusters.
  confidence: 0.95 # The confidence level.

# Named scenarios, each a few overrides of radar.
# For example: {narrow: {beam_scale: 0.5, lag: 0.5}}
scenarios:

# Named sweeps, each listing values for one or two keys of radar.
sweeps:
  lag: {lag: [0, 0.25, 0.5, 0.75, 1]}

# The scenarios and sweeps that only the extended target runs.
extended:
  # As scenarios, for the extended target.
  scenarios:
    full_state: {entropy_of: state}
    gain_noise: {noise_follows_gain: true}
    order_5: {entropy_order: 5}
    telescoped: {telescoped: true}
  # As sweeps, for the extended target.
  sweeps:
    beam: {beam_scale: [0.25, 0.5, 0.75, 1, 2], lag: [0, 0.5, 1]}
    coordinate_scale: {coordinate_scale: [0.5, 0.8, 1.6, 2.2]}
    revisit_time: {revisit_time: [1, 2, 3, 4]}
    snr: {snr: [15, 20, 30, 40]}
    taylor_step: {taylor_step: [0.01, 0.1, 0.5, 1, 1.732]}

# The ensemble of scenarios that agree with the paper's values for Taylor.
ensemble:
  effective_sample_size: 100 # Sampling stops once the accepted scenarios reach this.
  tolerance: 1 # The largest misfit that is accepted, in misfit units.
  generations: 30 # The most generations to run.
  candidates: 240 # The most candidate scenarios in a generation.
  jobs: 4 # Jobs that share each generation. No number depends on it.

# The built-in sensing problems, and your own.
problems:
  trials: 1000 # Trials of each problem.
  tuning_trials: 50 # Separate trials on which policies are tuned and selected.
  tuning_variants: 20 # The tuning budget: the most variants of one policy or baseline.
  trials_per_job: 200 # Trials in each job. It affects only rounding errors.
  lookahead: true # Also run the rollout policy, which is the slowest.
  lookahead_trials: 200 # That policy runs on at most this many of the trials.
  built_in: [search, multi_target, bearing_only, source_localisation, orbit_custody] # The built-in problems to run.
  # Your own problems; docs/your-problem.md lists the keys.
  # For example: {mine: {base: search, sensor: config/problems/camera.py:Camera}}
  own:

# Your own mixtures.
mixtures:
  files: [config/mixtures/spike_and_slab.yaml] # YAML, JSON or netCDF files.
  tol: 0.001 # The error allowed in each entropy, nats.

# Error against evaluation count, for each quadrature rule.
convergence:
  mixtures: 24 # Random mixtures of each kind.

# Surrogates against COBYQA, as the action dimension grows.
actions:
  dimensions: [2, 3, 4, 5, 6, 7, 8] # Action dimensions.
  problems: 10 # Random objectives of each kind.

# The fit of the three calibrated values.
calibration:
  clusters: 100 # Trial clusters for each candidate.
  candidates: 150 # The approximate number of candidates.

# The appearance of figures.
figures:
  dpi: 160 # Resolution of the PNG files.
  font_size: 8 # Size of the text, points.

# The speed benchmark.
speed:
  effort: 1 # A factor on the size and time of each measurement.
  only: [] # Benchmarks or modules of workflow/benchmarks/rows. `[all]` adds the slowest ones.
