"""The GPU engine, whose replicas have equal numbers of rows, so that shapes are static."""
