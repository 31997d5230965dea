"""A two-layer GCN on SPU's two-party semi2k protocol. It runs in a separate environment.

Both parties are threads with an in-memory link, and only their computation is timed: not
compilation, input sharing or output reconstruction.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np
from spu import api, libspu
from spu.utils import simulation


class TimedSimulator(simulation.Simulator):
    def __call__(self, executable: Any, *inputs: Any) -> list[np.ndarray]:
        shares = [self.io.make_shares(np.array(x), libspu.Visibility.VIS_SECRET) for x in inputs]
        parties = libspu.link.Desc()
        for rank in (0, 1):
            parties.add_party(f"party-{rank}", f"thread-{rank}")

        def create_runtime(rank: int) -> api.Runtime:
            runtime = api.Runtime(libspu.link.create_mem(parties, rank), self.rt_config)
            for name, party_shares in zip(executable.input_names, shares, strict=True):
                runtime.set_var(name, party_shares[rank])
            return runtime

        with ThreadPoolExecutor(2) as threads:
            runtimes, times = list(threads.map(create_runtime, (0, 1))), []
            for _ in range(3):
                start_time = time.perf_counter()
                list(threads.map(lambda runtime: runtime.run(executable), runtimes))
                times.append(time.perf_counter() - start_time)
        self.seconds = sorted(times)[1]
        (name,) = executable.output_names
        return [self.io.reconstruct([runtime.get_var(name) for runtime in runtimes])]


def infer_from_projection(adjacency: Any, projected: Any, b0: Any, w1: Any, b1: Any) -> Any:
    return adjacency @ (jnp.maximum(adjacency @ projected + b0, 0) @ w1) + b1


def infer_from_features(adjacency: Any, features: Any, w0: Any, *parameters: Any) -> Any:
    return infer_from_projection(adjacency, features @ w0, *parameters)


if __name__ == "__main__":
    arrays = np.load(sys.argv[1])
    a, f, w0, *parameters = (arrays[name] for name in ("a", "f", "w0", "b0", "w1", "b1"))
    spu = TimedSimulator.simple(2, libspu.ProtocolKind.SEMI2K, libspu.FieldType.FM64)
    results: dict[str, float] = {}
    for name, function, inputs in (
        ("first", infer_from_features, (a, f, w0)),
        ("warm", infer_from_projection, (a, f @ w0)),
    ):
        labels = simulation.sim_jax(spu, function)(*inputs, *parameters).argmax(axis=1)
        results |= {name: spu.seconds, "agreement": float((labels == arrays["labels"]).mean())}
    print(json.dumps(results))
