"""Test splits and client partitions."""
