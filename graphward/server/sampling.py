"""The seeded choice of the clients that train in a round."""

from collections.abc import Mapping, Sequence

from graphward.core.rng import make_rng


def sample_clients(
    client_ids: Sequence[int],
    count: int | None,
    seed: int,
    server_round: int,
    failure_counts: Mapping[int, int],
) -> list[int]:
    """Return a uniform sample of `count` of `client_ids` in ascending order; all for None.

    A client's priority depends only on the seed, the round and its id, so the removal of another
    client never displaces it. When a round is repeated, `failure_counts` holds each client's
    attempts without a valid reply, and the clients with the fewest are preferred.
    """
    if count is None or count >= len(client_ids):
        return sorted(client_ids)
    priorities = make_rng(seed, "sample clients", server_round).random(max(client_ids) + 1)
    ranking = sorted(client_ids, key=lambda i: (failure_counts.get(i, 0), priorities[i]))
    return sorted(ranking[:count])
