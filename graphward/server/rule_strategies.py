"""Each built-in aggregation rule as a Flower strategy."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from flwr.app import ArrayRecord, Message, MetricRecord

from graphward.defenses import Defense
from graphward.defenses.aggregation import byzantine
from graphward.defenses.aggregation.alignins import AlignIns
from graphward.defenses.aggregation.clipping import NormClip
from graphward.defenses.aggregation.fedavg import FedAvg
from graphward.defenses.aggregation.flame import Flame
from graphward.defenses.aggregation.fltrust import FlTrust
from graphward.defenses.aggregation.foolsgold import FoolsGold
from graphward.defenses.aggregation.ward import Ward
from graphward.server.root_callbacks import CallbackTrainer, ProbeFn, TrainFn
from graphward.server.strategies import DefendedStrategy


class FedAvgStrategy(DefendedStrategy):
    """An equal-weight average of the valid replies.

    Args:
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(FedAvg(), **options)


class FlameStrategy(DefendedStrategy):
    """FLAME: clustering, clipping to the median norm, and Gaussian noise.

    Args:
        noise: The noise's standard deviation, relative to the median update norm.
        compare: Whether to cluster the clients' models or their updates.
        seed: The noise's seed. If None, the operating system provides one.
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(
        self,
        *,
        noise: float = Flame.noise,
        compare: Literal["models", "updates"] = Flame.compare,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(Flame(noise=noise, compare=compare, seed=seed), **options)


class FoolsGoldStrategy(DefendedStrategy):
    """FoolsGold, with one update history for each node id.

    Args:
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(FoolsGold(), **options)


class NormClipStrategy(DefendedStrategy):
    """The mean of the updates clipped to the median norm, plus Gaussian noise.

    Args:
        noise: The noise's standard deviation, relative to the median update norm.
        seed: The noise's seed. If None, the operating system provides one.
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(
        self, *, noise: float = NormClip.noise, seed: int | None = None, **options: Any
    ) -> None:
        super().__init__(NormClip(noise=noise, seed=seed), **options)


class AlignInsStrategy(DefendedStrategy):
    """AlignIns: reject updates with outlying alignment, and clip the others to the median norm.

    Args:
        top_fraction: The fraction of an update's largest coordinates whose signs are compared.
        max_deviations: The standard deviations from the median at which a score is an outlier.
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(
        self,
        *,
        top_fraction: float = AlignIns.top_fraction,
        max_deviations: float = AlignIns.max_deviations,
        **options: Any,
    ) -> None:
        if not (0 < top_fraction <= 1 and max_deviations > 0):
            raise ValueError(
                f"top_fraction ({top_fraction}) must be in (0, 1], and max_deviations "
                f"({max_deviations}) must be positive."
            )
        defense = AlignIns(top_fraction=top_fraction, max_deviations=max_deviations)
        super().__init__(defense, **options)


class MedianStrategy(DefendedStrategy):
    """The median of the valid replies in each coordinate.

    Args:
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(byzantine.Median(), **options)


class _ByzantineStrategy(DefendedStrategy):
    """Raises Flower's minimum node counts, so that any `fraction_train` samples enough nodes."""

    _defense_class: ClassVar[type[byzantine.ByzantineTolerantDefense]]

    def __init__(self, *, attacker_count: int = 1, **options: Any) -> None:
        defense_class = self._defense_class
        if attacker_count < defense_class.min_attacker_count:
            raise ValueError(
                f"attacker_count must be at least {defense_class.min_attacker_count}, not "
                f"{attacker_count}."
            )
        min_count = defense_class.get_min_client_count(attacker_count)
        if options.setdefault("min_train_nodes", max(2, min_count)) < min_count:
            raise ValueError(
                f"min_train_nodes must be at least {min_count} to tolerate {attacker_count} "
                f"attacker(s), not {options['min_train_nodes']}."
            )
        options.setdefault("min_available_nodes", options["min_train_nodes"])
        super().__init__(defense_class(attacker_count=attacker_count), **options)


class TrimmedMeanStrategy(_ByzantineStrategy):
    """The mean in each coordinate, without its f smallest and f largest values.

    Args:
        attacker_count: The attackers f to tolerate. A round samples at least 2f + 1 nodes.
        **options: The keywords of `DefendedStrategy`.
    """

    _defense_class = byzantine.TrimmedMean


class MultiKrumStrategy(_ByzantineStrategy):
    """Multi-Krum: the mean without the f updates that lie furthest from their neighbors.

    Args:
        attacker_count: The attackers f to tolerate. A round samples at least 2f + 3 nodes.
        **options: The keywords of `DefendedStrategy`.
    """

    _defense_class = byzantine.MultiKrum


class RobustRateStrategy(_ByzantineStrategy):
    """The robust learning rate: the mean, negated where the absolute sum of signs is at most f.

    Args:
        attacker_count: The attackers f to tolerate. A round samples at least 2f + 1 nodes.
        **options: The keywords of `DefendedStrategy`.
    """

    _defense_class = byzantine.RobustRate


class _RootDatasetStrategy(DefendedStrategy):
    def __init__(self, defense: Defense, trainer: CallbackTrainer, **options: Any) -> None:
        super().__init__(defense, **options)
        self._trainer = trainer

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._trainer.start_round(server_round, self._weights, self._buffer_names)
        return super().aggregate_train(server_round, replies)


class FlTrustStrategy(_RootDatasetStrategy):
    """FLTrust: rescale updates to the server's own, and weight them by their cosine with it.

    Args:
        train_fn: Takes the round number and the global model, and returns that model trained on
            the server's clean data for as many steps as a client takes.
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(self, train_fn: TrainFn, **options: Any) -> None:
        trainer = CallbackTrainer(train_fn=train_fn)
        super().__init__(FlTrust(trainer), trainer, **options)


class WardStrategy(_RootDatasetStrategy):
    """Ward, with one history for each node id. Clients should weight their classes alike.

    Args:
        probe_fn: Takes the round number and a model, and returns its logits on the server's clean
            examples and on the same examples with random triggers, shaped (2, examples, classes).
            It is called for each reply, and must use the same triggers within a round.
        recalibrate_fn: Takes the round number and the aggregated model, and returns it with
            BatchNorm statistics of the server's data. Without it, the clients' are clipped.
        **options: The keywords of `DefendedStrategy`.
    """

    def __init__(
        self, probe_fn: ProbeFn, *, recalibrate_fn: TrainFn | None = None, **options: Any
    ) -> None:
        trainer = CallbackTrainer(probe_fn=probe_fn, recalibrate_fn=recalibrate_fn)
        super().__init__(Ward(trainer), trainer, **options)
