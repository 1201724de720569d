# A narrow component inside a broad one, with a third beside them.
# In one dimension, means and covariances (then variances) may be flat lists.
weights: [0.5, 0.3, 0.2]
means:
  - [0, 0]
  - [0, 0]
  - [2, 1]
covariances:
  - [[1, 0], [0, 1]]
  - [[1e-4, 0], [0, 1e-4]]
  - [[0.5, 0.2], [0.2, 0.3]]
