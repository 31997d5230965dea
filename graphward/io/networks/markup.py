"""Readers for GraphML and, through NetworkX's parser, GML."""

import re
from dataclasses import replace
from pathlib import Path
from xml.parsers import expat

from graphward.core.errors import GraphwardError
from graphward.core.text import normalize_text
from graphward.io.limits import decompress_by_suffix, read_limited, require_size
from graphward.io.networks.graph_tables import GraphTables, GraphTablesBuilder
from graphward.io.networks.networkx_graphs import from_networkx
from graphward.io.tabular.files import get_format_suffix, get_stem
from graphward.io.tu.numeric_text import decode_text

MAX_GML_BYTES = 128 * 1024**2
_PARSER_ERRORS = (AttributeError, LookupError, RecursionError, TypeError, ValueError)
_GRAPH_START = re.compile(r'(?m)^(?:[^"#\n]|"[^"\n]*")*?\bgraph\s*\[')


def read_markup(path: Path) -> GraphTables | None:
    """Return None unless `path` has the suffix of GraphML or GML."""
    if path.suffix.lower() in (".graphml", ".xml"):
        return _read_graphml(path)
    return _read_gml(path) if get_format_suffix(path) == ".gml" else None


def _read_graphml(path: Path) -> GraphTables:
    handler = _GraphmlHandler(path)
    try:
        handler.parser.Parse(read_limited(path), True)
    except expat.ExpatError as error:
        raise GraphwardError(
            f"{path.name}, line {error.lineno}: the XML is malformed, truncated or not in its "
            f"declared encoding ({expat.errors.messages[error.code]})."
        ) from None
    except LookupError, ValueError:
        raise GraphwardError(f"{path.name} has an unknown encoding; save it as UTF-8.") from None
    if not handler.builder.graphs:
        raise GraphwardError(f"{path.name} is not GraphML, or has no <graph> element.")
    notes = {
        "Edges were made undirected.": handler.is_directed,
        "yEd's drawing data, with the labels drawn on nodes, is left out.": handler.has_drawing,
    }
    return handler.builder.build_tables([note for note, applies in notes.items() if applies])


class _GraphmlHandler:
    def __init__(self, path: Path) -> None:
        self.builder = GraphTablesBuilder(path.stem, path.name)
        self.is_directed = self.has_drawing = False
        self._key_names: dict[str, str | None] = {}  # None for a key of drawing data
        self._defaults: dict[str, dict[str, str]] = {"graph": {}, "node": {}, "edge": {}}
        self._stack: list[tuple[str, dict[str, str], dict[str, str] | None]] = []
        """The tag, XML attributes and <data> values of each open element."""
        self._text: list[str] = []
        self._graph_id = ""
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_element
        self.parser.EndElementHandler = self._end_element
        self.parser.CharacterDataHandler = self._text.append
        self.parser.EntityDeclHandler = self._reject_entity

    def _make_error(self, message: str) -> GraphwardError:
        line = self.parser.CurrentLineNumber
        return GraphwardError(f"{self.builder.source}, line {line}: {message}")

    def _reject_entity(self, *_: object) -> None:
        """Prevent entity expansion and XXE attacks."""
        raise self._make_error("entity declarations are not allowed; expand them in the file.")

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        tag, line, values = name.rpartition(":")[2], self.parser.CurrentLineNumber, None
        parent_tag, graphs = self._stack[-1][0] if self._stack else "", self.builder.graphs
        self._text.clear()
        if tag == "key":
            is_drawing = "yfiles.type" in attributes
            self.has_drawing |= is_drawing
            key_name = attributes.get("attr.name") or attributes.get("id")
            self._key_names[attributes.get("id", "")] = None if is_drawing else key_name
        elif tag == "graph" and parent_tag == "graphml":  # a nested graph merges into its parent
            self._graph_id = attributes.get("id") or str(len(graphs) + 1)
            if graphs and self._graph_id == graphs[0][1][0]:
                self._graph_id += f" {len(graphs) + 1}"  # some writers repeat the id "G"
            self.is_directed |= attributes.get("edgedefault") == "directed"
            graphs.append((line, [self._graph_id], values := dict(self._defaults[tag])))
        elif tag in ("node", "edge") and parent_tag == "graph":
            required = ("id",) if tag == "node" else ("source", "target")
            if not all(attributes.get(key, "").strip() for key in required):
                raise self._make_error(f"this <{tag}> needs {' and '.join(required)}.")
            values = dict(self._defaults[tag])
            self.is_directed |= attributes.get("directed") == "true"
            records = self.builder.nodes if tag == "node" else self.builder.edges
            records.append((line, [self._graph_id, *map(attributes.__getitem__, required)], values))
        elif tag == "hyperedge":
            raise self._make_error("hyperedges are not supported; convert them to edges.")
        self._stack.append((tag, attributes, values))

    def _end_element(self, _: str) -> None:
        tag, attributes, _values = self._stack.pop()
        if tag not in ("data", "default") or not self._stack:
            return
        parent_tag, parent_attributes, values = self._stack[-1]
        key = (attributes.get("key") if tag == "data" else parent_attributes.get("id")) or ""
        if (name := self._key_names.get(key, key)) is None:
            return
        if tag == "data" and values is not None:
            values[name] = "".join(self._text)
        elif parent_tag == "key":
            for domain, defaults in self._defaults.items():
                if parent_attributes.get("for", "all") in (domain, "all"):
                    defaults[name] = "".join(self._text)


def _read_gml(path: Path) -> GraphTables:
    import networkx as nx

    content = decompress_by_suffix(path, read_limited(path, MAX_GML_BYTES))
    require_size(path, len(content), MAX_GML_BYTES)
    # NetworkX otherwise rejects a repeated edge, which public files such as polblogs.gml have.
    text = _GRAPH_START.sub(r"\g<0> multigraph 1 ", decode_text(path.name, content), count=1)
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, *_PARSER_ERRORS) as error:
        detail = " ".join(str(error).split())[:200]
        raise GraphwardError(f"{path.name} is not a GML graph: {detail}.") from None

    notes = []
    labels = {node: normalize_text(str(label)) for node, label in graph.nodes("label", "")}
    if all(labels.values()) and len(set(labels.values())) == len(labels):
        for _, attributes in graph.nodes(data=True):
            del attributes["label"]
        graph = nx.relabel_nodes(graph, labels)
        notes.append("Nodes are named by their GML labels, not by their GML ids.")
    tables = from_networkx(get_stem(path), [graph], source=path.name)
    # Newman's public files store the class in "value".
    nodes = tables.node_tables[0]._replace(default_label="value")
    return replace(tables, node_tables=(nodes,), notes=(*tables.notes, *notes))
