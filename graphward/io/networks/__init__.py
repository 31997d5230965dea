"""Graphs given as edge and node records: tables, GraphML, GML and NetworkX objects."""
