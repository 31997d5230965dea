"""Compiled float32 CPU kernels. They check no bounds, so callers must validate shapes."""
