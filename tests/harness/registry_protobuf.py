"""Protobuf schemas between .proto text and base64 descriptors, as Confluent's registry has them.

Like that registry, the text keeps a descriptor's map entries as messages unless it is normalized.
It has what decides how a record is read. Services, comments and most options are left out.
"""

import base64
import binascii
import importlib.resources
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry.confluent import meta_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from grpc_tools import protoc


def as_text(schema: str, normalize: bool) -> str | None:
    """None if the schema is not a descriptor."""
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(schema, validate=True))
    except (binascii.Error, DecodeError, ValueError):
        return None
    return _Printer(file, normalize).text()


def as_descriptor(text: str, imports: Mapping[str, str]) -> str:
    meta = FileDescriptorProto.FromString(meta_pb2.DESCRIPTOR.serialized_pb)
    files = {"confluent/meta.proto": _Printer(meta, True).text(), **imports, "default": text}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            path = Path(folder, name).resolve()
            if not path.is_relative_to(Path(folder).resolve()):
                raise ValueError(f"{name} is no relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        includes = [f"-I{folder}", f"-I{importlib.resources.files('grpc_tools') / '_proto'}"]
        if protoc.main(["", *includes, f"-o{folder}/out", "default"]) != 0:
            raise ValueError("the schema does not compile")
        (file,) = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file
    return base64.b64encode(file.SerializeToString()).decode()


def _block(head: str, lines: Iterable[str]) -> Iterator[str]:
    yield f"{head} {{"
    yield from (f"  {line}" for line in lines)
    yield "}"


def _tags(options: Any, name: str) -> list[str]:
    tags = list(options.Extensions[getattr(meta_pb2, name)].tags)
    return [f"(confluent.{name}) = {{tags: {json.dumps(tags)}}}"] if tags else []


class _Printer:
    def __init__(self, file: Any, normalize: bool) -> None:
        self._file, self._normalize = file, normalize
        self._syntax = file.syntax or "proto2"

    def text(self) -> str:
        file = self._file
        if self._syntax == "editions":
            raise ValueError("register the text of an edition, not its descriptor")
        lines = [f'syntax = "{self._syntax}";']
        lines += [f"package {file.package};"] if file.package else []
        for index, name in enumerate(file.dependency):
            lines.append(f'import {"public " if index in file.public_dependency else ""}"{name}";')
        lines += self._types(file.message_type, file)
        return "\n".join(lines) + "\n"

    def _types(self, messages: Any, scope: Any) -> Iterator[str]:
        for message in messages:
            if not (self._normalize and message.options.map_entry):
                yield from _block(f"message {message.name}", self._members(message))
        for enum in scope.enum_type:
            values = ["option allow_alias = true;"] if enum.options.allow_alias else []
            values += [f"{value.name} = {value.number};" for value in enum.value]
            yield from _block(f"enum {enum.name}", values)
        for field in scope.extension:
            yield from _block(f"extend {field.extendee}", [self._field(field, [])])

    def _members(self, message: Any) -> Iterator[str]:
        if message.options.map_entry:
            yield "option map_entry = true;"
        yield from (f"option {tags};" for tags in _tags(message.options, "message_meta"))
        oneofs: dict[int, list[str]] = {}
        for field in message.field:
            if field.HasField("oneof_index") and not field.proto3_optional:
                oneofs.setdefault(field.oneof_index, []).append(self._field(field, [], False))
            else:
                yield self._field(field, message.nested_type)
        for index, fields in oneofs.items():
            yield from _block(f"oneof {message.oneof_decl[index].name}", fields)
        yield from (f"extensions {r.start} to {r.end - 1};" for r in message.extension_range)
        yield from self._types(message.nested_type, message)

    def _field(self, field: Any, nested: Any, has_label: bool = True) -> str:
        if field.type == Field.TYPE_GROUP:
            raise ValueError("register the text of a schema with groups, not its descriptor")
        kind = _type_of(field)
        label = Field.Label.Name(field.label).removeprefix("LABEL_").lower() + " "
        is_implied = self._syntax == "proto3" and label == "optional " and not field.proto3_optional
        label = "" if is_implied or not has_label else label
        for entry in nested:
            if self._normalize and entry.options.map_entry and kind.endswith(f".{entry.name}"):
                label, kind = "", f"map<{', '.join(map(_type_of, entry.field))}>"
        options = _tags(field.options, "field_meta")
        if field.options.HasField("packed"):
            options.append(f"packed = {json.dumps(field.options.packed)}")
        if field.HasField("default_value"):
            default = field.default_value
            quoted = {Field.TYPE_STRING: json.dumps(default), Field.TYPE_BYTES: f'"{default}"'}
            options.append(f"default = {quoted.get(field.type, default)}")
        suffix = f" [{', '.join(options)}]" if options else ""
        return f"{label}{kind} {field.name} = {field.number}{suffix};"


def _type_of(field: Any) -> str:
    return str(field.type_name or Field.Type.Name(field.type).removeprefix("TYPE_").lower())
