"""Reads and writes trace files in every supported format."""

from otelbridge.files.inputs import read, read_items
from otelbridge.files.outputs import write, write_items
from otelbridge.formats.reading import FormatError

__all__ = ["FormatError", "read", "read_items", "write", "write_items"]
