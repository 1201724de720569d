{
 "weights": [0.25, 0.75],
 "means": [[0.0, 1.0], [2.0, -1.0]],
 "covariances": [[1.0, 4.0], [0.5, 2.0]],
 "covariance_type": "diag"
}
