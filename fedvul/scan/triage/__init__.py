"""Reviewers' verdicts on a scan become rows, which train a model and keep dismissed findings out of later scans."""
