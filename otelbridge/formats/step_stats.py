"""Reads TensorFlow's StepStats and RunMetadata, without TensorFlow."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from otelbridge.formats.reading import TIME_LIMIT_NS, Reading
from otelbridge.formats.span_tree import Lane, Slices, SpanTree, column
from otelbridge.formats.wire import Field, fields
from otelbridge.model import CATEGORY, SERVICE_NAME, Attributes, Span

_Type = descriptor_pb2.FieldDescriptorProto
# The fields that we use are numbered as in tensorflow/core/framework/step_stats.proto.
_NODE_FIELDS = {
    "node_name": (1, _Type.TYPE_STRING),
    "all_start_micros": (2, _Type.TYPE_INT64),
    "all_end_rel_micros": (5, _Type.TYPE_INT64),
    "timeline_label": (8, _Type.TYPE_STRING),
    "all_start_nanos": (13, _Type.TYPE_INT64),
    "all_end_rel_nanos": (16, _Type.TYPE_INT64),
}
_DEVICE, _NODE = 1, 2
_LABEL = re.compile(r"\S = ([^\s(]+)\(([^)]*)")  # A label is `name = Op(a, b:1, ^control)`.
_RECEIVED = re.compile(r"/_\d+$")  # An input from another device is named NAME/_N.
_DEVICE_NAME = re.compile(rb"[ -~]+")


def is_step_stats(data: bytes) -> bool:
    return _devices(data) is not None


def read_step_stats(data: bytes, reading: Reading) -> Iterator[Span]:
    resource = {SERVICE_NAME: "tensorflow"}
    lanes: list[Lane] = []
    slices = Slices()
    attributes: list[Attributes] = []
    for device in _devices(data) or ():
        lane = Lane(resource, "device")
        lanes.append(lane)
        reported = reading.damage_count
        for field in fields(data, device.start, device.end):
            encoded = data[field.start : field.end]
            try:
                if not field.whole:
                    raise ValueError("cut short")
                if field.number == _DEVICE:
                    lane.track = encoded.decode()
                elif field.number == _NODE:
                    node = _node_class().FromString(encoded)
                    slices.add(node.node_name, len(lanes) - 1, *_times(node))
                    attributes.append(_attributes(node.timeline_label, lane.track))
            except (DecodeError, ValueError) as error:
                reading.damaged(error, f"byte {field.start}")
        if not device.whole and reading.damage_count == reported:
            reading.damaged("cut short", f"byte {device.end}")
    if slices.names:
        tree = SpanTree(slices, lanes)  # Ops that overlap ran in parallel, so none is nested.
        tree.link(*map(column, _inputs(slices, attributes)))
        shift_ns = reading.shift(min(slices.starts), max(slices.ends))
        yield from tree.spans(attributes.__getitem__, reading, shift_ns)


def _devices(data: bytes) -> list[Field] | None:
    """Field 1 leads from RunMetadata to StepStats, from there to a device, and on to its name."""
    outer = Field(1, 0, len(data))
    for _ in range(2):
        first = next(fields(data, outer.start, outer.end), None)
        name = first and next(fields(data, first.start, first.end), None)
        if first is None or name is None or (first.number, name.number) != (1, 1):
            return None
        if _DEVICE_NAME.fullmatch(data, name.start, name.end):
            return [each for each in fields(data, outer.start, outer.end) if each.number <= 1]
        outer = first
        inner = next(fields(data, name.start, name.end), None)
        if inner is None or inner.number != 1:
            return None
    return None


def _times(node: Any) -> tuple[int, int]:
    start_ns = node.all_start_nanos or node.all_start_micros * 1000
    duration_ns = node.all_end_rel_nanos or node.all_end_rel_micros * 1000
    if not (0 <= start_ns < TIME_LIMIT_NS and 0 <= duration_ns < TIME_LIMIT_NS):
        raise ValueError("its time is out of range")
    return start_ns, start_ns + duration_ns


def _attributes(label: str, device: str) -> Attributes:
    attributes: Attributes = {CATEGORY: "op", "device": device}
    if match := _LABEL.search(label):
        attributes |= {"op": match[1], "inputs": match[2].replace(",", " ").split()}
    elif label:
        attributes["op"] = label
    return attributes


def _inputs(slices: Slices, attributes: list[Attributes]) -> tuple[list[int], list[int]]:
    """Edges from inputs to ops. If an input ran many times, its latest run counts."""
    latest: dict[str, int] = {}
    sources, targets = [], []
    for row in sorted(
        range(len(attributes)), key=lambda row: (slices.starts[row], slices.ends[row])
    ):
        for name in attributes[row].get("inputs", ()):
            node = name.lstrip("^").partition(":")[0]
            if (source := latest.get(node, latest.get(_RECEIVED.sub("", node)))) is not None:
                sources.append(source)
                targets.append(row)
        latest[slices.names[row]] = row
    return sources, targets


@cache
def _node_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="step_stats.proto", syntax="proto3")
    message = file.message_type.add(name="NodeExecStats")
    for name, (number, kind) in _NODE_FIELDS.items():
        message.field.add(name=name, number=number, type=kind, label=_Type.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("NodeExecStats"))
