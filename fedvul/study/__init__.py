"""Each part of this package makes many runs: `grids` of settings, `tuning`, `leakage` audits and the `demo`."""
