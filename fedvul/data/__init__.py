"""Readers, the sample table, splits, client partitions, the audit and the feature cache."""
