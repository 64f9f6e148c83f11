"""A chain from a table of edges, a dict of dicts, or a networkx graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from repscope.analyses.markov.chain import Chain, from_edges, in_order
from repscope.analyses.markov.sequences import ORDERING
from repscope.core.errors import InputError, listing
from repscope.core.text import column_key

ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("from_state", "to_state"),
    ("state", "next_state"),
)
# What an edge's number is, by its column's name. Any other name must prove to be probabilities.
_VALUES = {
    **dict.fromkeys(("probability", "prob", "p"), "matrix"),
    **dict.fromkeys(("count", "counts", "n"), "counts"),
    **dict.fromkeys(("weight", "weights"), "weights"),
}


def end_columns(names: Any) -> tuple[str, str] | None:
    """The two columns that make a table an edge list."""
    keys = {column_key(str(name)) for name in names}
    return next((pair for pair in ENDS if keys.issuperset(pair)), None)


def from_edge_table(table: pd.DataFrame, kind: str) -> Chain:
    table = table.rename(columns=lambda name: column_key(str(name)))
    ends = list(end_columns(table) or table.columns[:2])
    if (empty := table[ends].isna().any(axis=1)).any():
        raise InputError(f"The edge in row {empty.idxmax()} lacks an end. Fill it in, or drop it.")
    if "type" in table:  # as Gephi marks its edges
        both = table["type"].astype(str).str.lower().eq("undirected")
        back = table[both & table[ends[0]].ne(table[ends[1]])]
        table = pd.concat([table, back.rename(columns={ends[0]: ends[1], ends[1]: ends[0]})])
    others = table.drop(columns=[*ends, *ORDERING], errors="ignore")
    numeric = list(others.select_dtypes("number"))
    values = [name for name in _VALUES if name in table][:1] or numeric
    if len(values) > 1:
        raise InputError(f"Any of {listing(values)} could weigh the edges. Name one 'weight'.")
    if values:
        weights, implied = table[values], _VALUES.get(values[0], "matrix")
    else:
        # A graph lists each edge once; a log of observed steps repeats them.
        weights = np.ones(len(table))
        implied = "counts" if table.duplicated(ends).any() else "weights"
    sources, targets = (table[end].tolist() for end in ends)
    states = in_order({*sources, *targets})
    chain = from_edges(sources, targets, weights, implied if kind == "auto" else kind, states)
    if chain.kind == "weights" and not sparse.triu(chain.weights * chain.weights.T, 1).nnz:
        return chain.noting(
            "Each edge was read as leading one way. For an undirected graph, list it both ways."
        )
    return chain


def from_rows(rows: Mapping[Any, Any], kind: str) -> Chain:
    if not rows or not all(isinstance(row, Mapping) and row for row in rows.values()):
        raise InputError("A dict must give each state a dict from next state to its probability.")
    edges = [(now, after, value) for now, row in rows.items() for after, value in row.items()]
    sources, targets, weights = zip(*edges, strict=True)
    return from_edges(sources, targets, weights, kind, list(dict.fromkeys([*rows, *targets])))


def from_graph(graph: Any, kind: str) -> Chain:
    edges = list(graph.edges(data="weight", default=1.0))
    if not graph.is_directed():
        edges += [(target, source, weight) for source, target, weight in edges if source != target]
    if not edges:
        raise InputError("The graph has no edges, so no state leads anywhere. Add some.")
    sources, targets, weights = zip(*edges, strict=True)
    return from_edges(sources, targets, weights, kind, list(graph.nodes))
