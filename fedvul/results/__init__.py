"""This package holds metrics, the stored results of runs, models and studies, and their report."""
