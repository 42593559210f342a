"""Random Examples in every valid encoding, and the protobuf library to say what they hold."""

import struct

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: 3 type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: 3 type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: 3 type: TYPE_INT64 } }
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float32" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64" number: 3 type_name: "Ints" oneof_index: 0 }
}
message_type { name: "Steps" field { name: "step" number: 1 label: 3 type_name: "Feature" } }
message_type {
  name: "FeatureEntry"
  field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type {
  name: "StepsEntry"
  field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type_name: "Steps" }
}
message_type {
  name: "Features"
  field { name: "entry" number: 1 label: 3 type_name: "FeatureEntry" }
}
message_type { name: "Lists" field { name: "entry" number: 1 label: 3 type_name: "StepsEntry" } }
message_type {
  name: "SequenceExample"
  field { name: "context" number: 1 type_name: "Features" }
  field { name: "lists" number: 2 type_name: "Lists" }
}
"""
# Label 3 is "repeated". Maps are declared as the lists of entries that they are on the wire, since
# protobuf's implementations disagree on a map entry that has an unknown field.
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Message = message_factory.GetMessageClass(_pool.FindMessageTypeByName("SequenceExample"))

DTYPES = {"bytes": bytes, "float32": np.float32, "int64": np.int64}
_FIELD_NUMBERS = {"bytes": 1, "float32": 2, "int64": 3}


def decode(record):
    """Give the values of each feature and the steps of each sequence, by name as bytes.

    A feature with no list is None, and floats are given as text, so that NaN equals NaN.
    """
    message = _Message.FromString(record)
    context = {entry.key: _values(entry.value) for entry in message.context.entry}
    lists = {entry.key: list(map(_values, entry.value.step)) for entry in message.lists.entry}
    return context, lists


def _values(feature):
    kind = feature.WhichOneof("kind")
    return kind and comparable(list(getattr(feature, kind).value))


def comparable(values):
    values = values.ravel().tolist() if isinstance(values, np.ndarray) else values
    return [repr(value) if isinstance(value, float) else value for value in values]


def random_schema(rng, long_names):
    """Choose names, many of them alike, and a kind for each."""
    stems = ["", "a", "é", "\0", "feature_", "image/object/bbox/", "x" * 126]
    stems += ["y" * 127, "z" * 300] if long_names else []
    names = [rng.choice(stems) + rng.choice(["", "0", "1", "\0"]) for _ in range(rng.randint(1, 9))]
    return {name: rng.choice(list(DTYPES)) for name in names}


def damage(rng, record):
    at = rng.randrange(len(record) + 1)
    byte = (record[at : at + 1] or b"\0")[0]
    changed = rng.choice([byte + 1, byte - 1, byte ^ 0x80, 0, 0x7F, 0xFF, rng.randrange(256)])
    return rng.choice(
        [
            *[record[:at] + bytes([changed % 256]) + record[at + 1 :]] * 4,
            record[:at],
            record[:at] + record[at + 1 :],
            record[:at] + b"\xff" * rng.randint(1, 12) + record[at:],
        ]
    )


class Writer:
    """Writes random records. `oddity` is the chance of each encoding that libraries do not use."""

    def __init__(self, rng, oddity):
        self.rng = rng
        self.oddity = oddity

    def example(self, schema, count=None):
        return self._message(self._map(1, schema, lambda kind: self._feature(kind, count)))

    def sequence_example(self, context, sequences, count=None):
        def steps(kind):
            length = self.rng.randrange(4)
            return [self._nested(1, self._feature(kind, count)) for _ in range(length)]

        return self.example(context) + self._message(self._map(2, sequences, steps))

    def _map(self, number, schema, value_fields):
        names = [name for name in schema if self.rng.random() < 0.8]
        names += self.rng.sample(names, min(len(names), self.rng.random() < 0.1))
        self.rng.shuffle(names)
        entries = []
        for name in names:
            key = [] if not name and self._odd() else [self._delimited(1, name.encode())]
            value = self._in_parts(2, value_fields(schema[name]))
            entries.append(self._nested(1, value + key if self._odd() else key + value))
        return self._in_parts(number, entries) if entries or self.rng.random() < 0.5 else []

    def _feature(self, kind, count):
        if count is None:
            if self.rng.random() < 0.05:
                return []
            count = self.rng.choice([0, 1, 1, 1, 2, 3, 5] * 3 + [140])
        values = [self._value(kind) for _ in range(count)]
        if kind == "bytes":
            fields = [self._delimited(1, value) for value in values]
        elif self._odd():
            fields = [(b"\x08" if kind == "int64" else b"\x0d") + value for value in values]
        else:
            fields = [self._delimited(1, b"".join(part)) for part in self._parts(values) if part]
        number = _FIELD_NUMBERS[kind]
        replaced = [self._nested(number % 3 + 1, [])] if self._odd() else []
        return replaced + self._in_parts(number, fields)

    def _value(self, kind):
        if kind == "bytes":
            return self.rng.randbytes(self.rng.choice([0, 1, 2, 5, 9] * 3 + [127, 128]))
        if kind == "float32":
            special = self.rng.choice([0.0, -0.0, float("inf"), float("nan")])
            return struct.pack("<f", special) if self.rng.random() < 0.1 else self.rng.randbytes(4)
        magnitude = self.rng.getrandbits(self.rng.randrange(64))
        edge = self.rng.choice([0, -1, 127, 128, 2**56 - 1, 2**56, 2**63 - 1, -(2**63)])
        return self._varint(self.rng.choice([magnitude, magnitude, -magnitude, edge]))

    def _in_parts(self, number, fields):
        return [self._nested(number, part) for part in self._parts(fields)]

    def _parts(self, items):
        cut = self.rng.randint(0, len(items))
        return [items[:cut], items[cut:]] if self._odd() else [items]

    def _nested(self, number, fields):
        return self._delimited(number, self._message(fields))

    def _message(self, fields):
        if self._odd():
            cut = self.rng.randint(0, len(fields))
            fields = [*fields[:cut], self._unknown_field(), *fields[cut:]]
        return b"".join(fields)

    def _unknown_field(self):
        number = self.rng.choice([4, 15, 16, 5000])
        wire_type, content = self.rng.choice(
            [
                (0, self._value("int64")),
                (1, self.rng.randbytes(8)),
                (2, b"\x03\x0a\x01a"),
                (3, b"\x0a\x01a" + self._varint(number << 3 | 4)),
                (5, self.rng.randbytes(4)),
            ]
        )
        return self._varint(number << 3 | wire_type) + content

    def _delimited(self, number, content):
        return self._varint(number << 3 | 2) + self._varint(len(content)) + content

    def _varint(self, value):
        value %= 2**64
        septets = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
        if len(septets) < 4 and self._odd():
            septets.append(0)
        return bytes([*(septet | 0x80 for septet in septets[:-1]), septets[-1]])

    def _odd(self):
        return self.oddity and self.rng.random() < self.oddity
