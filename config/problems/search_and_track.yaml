problems:
  trials: 10
  tuning_trials: 1 # No policy here has parameters to tune.
  trials_per_job: 5
  built_in: []
  own:
    search_and_track:
      simulation: config/problems/search_and_track.py:run_trial
      policies:
        hermix: config/problems/search_and_track.py:create_hermite_manager
      baselines:
        greedy: config/problems/search_and_track.py:create_greedy_manager
        random: config/problems/search_and_track.py:create_random_manager
