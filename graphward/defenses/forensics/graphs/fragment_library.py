"""The substituents that a scan attaches to molecules.

None is one of `BUILT_IN_FRAGMENTS`, which the positive control plants. A scan detects those through
the atoms and bonds that they share with an entry, as it must for an unknown attacker's fragment.
"""

from functools import cache, lru_cache

import numpy as np

from graphward.attacks.backdoor import fragments
from graphward.core.rng import make_rng
from graphward.data.graphs import Graphs
from graphward.io.molecules.chemistry import convert_molecules

SMALL_SUBSTITUENTS = ("*C", "*F", "*Cl", "*O", "*N")
_PROBE_COUNT, _MAX_PROBE_ATOMS = 10, 100
# fmt: off
_GROUPS = (
    *SMALL_SUBSTITUENTS, "*Br", "*I", "*S", "*OC", "*SC", "*N(C)C", "*[N+](C)(C)C", "*C(C)(C)C",
    "*CCCCCC", "*OCCOCCO", "*C=C", "*C=C=C", "*C#C", "*C#N", "*[N+]#[C-]", "*C=O", "*C(=O)O",
    "*C(=O)[O-]", "*C(=O)OC", "*C(=O)N", "*NC(=O)C", "*NC(=O)N", "*NC(=S)N", "*C(=N)N",
    "*NC(=N)N", "*C=NO", "*NN", "*N=O", "*N=NC", "*OO", "*[N+](=O)[O-]", "*O[N+](=O)[O-]",
    "*N=[N+]=[N-]", "*N=C=O", "*N=C=S", "*S(=O)C", "*S(=O)(=O)O", "*S(=O)(=O)N", "*NS(=O)(=O)C",
    "*P(=O)(O)O", "*OP(=O)(OC)OC", "*OP(=S)(OC)OC", "*P(C)C", "*B(O)O", "*[Si](C)(C)C", "*[Se]C",
    "*[As](C)C", "*[Sn](C)(C)C", "*C1CC1", "*C1CO1", "*C1N=N1", "*C1CCCCC1", "*N1CCOCC1",
    "*N1CCNCC1", "*C12CC3CC(C1)CC(C3)C2", "*N1C(=O)C=CC1=O", "*c1ccccc1", "*c1ccc2ccccc2c1",
    "*c1ccncc1", "*c1ncncn1", "*c1nncnn1", "*c1ccco1", "*c1cccs1", "*c1nccs1", "*c1nncs1",
    "*c1cnsn1", "*n1ccnc1", "*c1nnn[nH]1", "*c1c(F)c(F)c(F)c(F)c1F", "*C(F)(F)C(F)(F)F",
    "*S(F)(F)(F)(F)C", "*P(F)(F)(F)F", "*N=P(C)(C)C", "*N=S(=O)(C)C",
)
_SCAFFOLDS = (
    "*C(X)X", "*OC(X)(X)X", "*CC(X)(X)X", "*C(X)=C(X)X", "*C#CX", "*C(=O)X", "*C(=S)SCX",
    "*N(X)X", "*N=C(X)X", "*SX", "*SSC(X)X", "*S(=O)(=O)CX", "*NS(=O)(=O)X", "*P(=O)(X)CX",
    "*SP(=S)(X)C", "*c1ccc(X)cc1", "*c1nnc(X)s1",
)
# fmt: on
_TERMINAL_GROUPS = ("F", "Cl", "Br", "I", "C#N")


@cache
def list_library_fragments() -> tuple[str, ...]:
    """Return functional groups, rings, and each scaffold with each terminal group as its X."""
    products = (
        scaffold.replace("X", group) for scaffold in _SCAFFOLDS for group in _TERMINAL_GROUPS
    )
    return (*_GROUPS, *products)


def select_probe_molecules(graphs: Graphs) -> Graphs | None:
    """Return the molecules on which fragments are compared, or None if `graphs` has none.

    They depend only on the data, so that a stored calibration holds for any `--seed`.
    """
    if graphs.smiles is None:
        return None
    order = make_rng(0, "probe molecules").permutation(len(graphs))
    sample = graphs.take(order[graphs.sizes[order] <= _MAX_PROBE_ATOMS][: 10 * _PROBE_COUNT])
    indices = np.flatnonzero(fragments.count_free_valences(sample))[:_PROBE_COUNT]
    return sample.take(indices) if len(indices) else None


def attach_library(probes: Graphs, library: tuple[str, ...]) -> Graphs:
    """Return all `probes` with the first fragment, then with the second, at the same atoms."""
    kind = "ogb" if probes.has_ogb_features else "labels"
    return _build_molecules(tuple(fragments.get_smiles(probes)), library, kind)


@lru_cache(maxsize=2)  # RDKit takes longer to build these molecules than a model to score them
def _build_molecules(smiles: tuple[str, ...], library: tuple[str, ...], kind: str) -> Graphs:
    probes, indices = convert_molecules(smiles, kind), np.arange(len(smiles))
    return Graphs.concatenate(
        [
            fragments.attach_fragments(probes, indices, [fragment], make_rng(0, "probe sites"))
            for fragment in library
        ]
    )
