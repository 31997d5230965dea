import numpy as np

from graphward.defenses import Updates


def make_updates(rows, start=None, clients=None, round=1):
    deltas = np.array(rows, np.float32)
    start = np.zeros(deltas.shape[1], np.float32) if start is None else np.float32(start)
    return Updates(round=round, clients=clients or range(len(rows)), deltas=deltas, start=start)
