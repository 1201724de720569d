parzen: {samples: 20, points: 9}
problems:
  trials: 2
  tuning_trials: 1
  lookahead: false
  built_in: []
  own:
    camera:
      base: search
      truth: tracks.csv
      columns: [x, y]
      sensor: camera.py:Camera
      metrics: {worst_error: metrics.py:compute_worst_error}
