"""Search algorithms: exhaustive, Monte Carlo and approximate."""
