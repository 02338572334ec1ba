"""CSV, TSV, JSON and Parquet files: their records, what their columns and cells mean, and writing them."""
