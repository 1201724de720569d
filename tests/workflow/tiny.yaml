parzen: {samples: 20, points: 9}
planar: {points: 7}
radar: {clusters: 3, replications: 2, clusters_per_job: 2, revisits: 10, turn_rates: [2, 12]}
bootstrap: {resamples: 200}
sweeps: {lag: {lag: [0, 1]}}
mixtures: {files: [config/mixtures/spike_and_slab.yaml]}
convergence: {mixtures: 2}
figures: {dpi: 40}
ensemble: {tolerance: 1000, candidates: 8, effective_sample_size: 3, generations: 2, jobs: 2}
problems: {trials: 2, tuning_trials: 1, lookahead: false, built_in: [bearing_only]}
