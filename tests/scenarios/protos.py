"""WOMD's messages for Google's protobuf library, as an independent writer and reader of records."""

import struct

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Fields as "number:name:type". A * marks a repeated field, and a + a packed one.
MESSAGES = {
    "Point": "1:x:double 2:y:double 3:z:double",
    "State": "2:x:double 3:y:double 4:z:double 5:length:float 6:width:float 7:height:float 8:heading:float "
    "9:vx:float 10:vy:float 11:valid:bool",
    "Track": "1:id:int32 2:type:int32 3:states:*State",
    "Signal": "1:lane:int64 2:state:int32 3:stop_point:Point",
    "Signals": "1:lane_states:*Signal",
    "Lane": "1:speed_limit_mph:double 2:type:int32 8:points:*Point 10:exit_lanes:+int64 "
    "11:left_neighbours:*Neighbour 13:left_boundaries:*Boundary",
    "Neighbour": "1:feature:int64",
    "Boundary": "1:start:int32 2:end:int32 3:feature:int64 4:type:int32",
    "Line": "1:type:int32 2:points:*Point",
    "Sign": "1:lanes:*int64 2:position:Point",
    "Polygon": "1:points:*Point",
    "MapFeature": "1:id:int64 3:lane:Lane 4:line:Line 5:edge:Line 7:sign:Sign 8:crosswalk:Polygon "
    "9:bump:Polygon 10:driveway:Polygon",
    "Prediction": "1:track_index:int32",
    "Scenario": "1:timestamps:*double 2:tracks:*Track 5:id:string 6:sdc:int32 7:signals:*Signals "
    "8:features:*MapFeature 11:to_predict:*Prediction",
    "Bytes": "1:value:*bytes",
    "Floats": "1:value:+float",
    "Integers": "1:value:+int64",
    "Feature": "1:text:Bytes 2:floats:Floats 3:integers:Integers",
    "Entry": "1:key:string 2:value:Feature",
    "Features": "1:entries:*Entry",
    "Example": "1:features:Features",
}


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="womd.proto")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind in (field.split(":") for field in fields.split()):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind[0] in "*+" else field.LABEL_OPTIONAL
            if kind[0] == "+":
                field.options.packed = True
            kind = kind.lstrip("*+")
            field.type = getattr(field, "TYPE_MESSAGE" if kind in MESSAGES else f"TYPE_{kind.upper()}")
            if kind in MESSAGES:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in ("Scenario", "Example")]


ScenarioProto, ExampleProto = _classes()


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord(*payloads):
    lengths = [struct.pack("<Q", len(payload)) for payload in payloads]
    return b"".join(n + checksum(n) + p + checksum(p) for n, p in zip(lengths, payloads, strict=True))
