"""Known fixes are read as pairs, turned into signatures, and matched against code."""

#: An exported model keeps its signatures in a file of this name.
SIGNATURE_FILE = "fixes.parquet"
