"""This package reads and writes CSV, TSV, JSON and Parquet tables."""
