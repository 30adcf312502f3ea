"""consume.py BROKERS FORMAT TOPIC [REGISTRY [latest]]: prints a topic as Confluent's client reads it.

With `latest`, it reads each value as an application would that was built from the subject's latest version.
"""

import base64
import decimal
import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.serialization import MessageField, SerializationContext

brokers, kind, topic, *registry_url = sys.argv[1:]


def reader_schema(registry, data, context):
    if "latest" in registry_url and context.field == MessageField.VALUE:
        return registry.get_latest_version(f"{topic}-value").schema_id
    return int.from_bytes(data[1:5])


def read_avro(registry, data, context):
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    schema = registry.get_schema(reader_schema(registry, data, context))
    return AvroDeserializer(registry, schema, conf={"subject.name.strategy.type": "TOPIC"})(data, context)


def read_protobuf(registry, data, context):
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
    from proto_imports import known_files

    # An application would have generated this class from the schema.
    serialized = registry.get_schema(reader_schema(registry, data, context), fmt="serialized").schema_str
    file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(serialized))
    pool = descriptor_pool.DescriptorPool()
    for known in [*known_files(), file]:
        pool.Add(known)
    name = f"{file.package}.{file.message_type[0].name}"
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    deserialize = ProtobufDeserializer(message, {"subject.name.strategy.type": "TOPIC"}, registry)
    return json_format.MessageToDict(deserialize(data, context), preserving_proto_field_name=True)


def deserializer():
    if not registry_url:
        return lambda data, _: json.loads(data)
    from confluent_kafka.schema_registry import SchemaRegistryClient

    registry = SchemaRegistryClient({"url": registry_url[0]})
    by_topic = {"subject.name.strategy.type": "TOPIC"}
    if kind == "avro":
        return lambda data, context: read_avro(registry, data, context)
    if kind == "json-schema":
        from confluent_kafka.schema_registry.json_schema import JSONDeserializer

        return JSONDeserializer(None, schema_registry_client=registry, conf=by_topic)
    return lambda data, context: read_protobuf(registry, data, context)


def plain(value):
    return str(value) if isinstance(value, decimal.Decimal) else base64.b64encode(value).decode()


deserialize = deserializer()
settings = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
consumer = Consumer({"bootstrap.servers": brokers, **settings})
partition = TopicPartition(topic, 0, OFFSET_BEGINNING)
consumer.assign([partition])
while not (message := consumer.poll(60)).error():
    parts = ((MessageField.KEY, message.key()), (MessageField.VALUE, message.value()))
    read = [data and deserialize(data, SerializationContext(topic, field)) for field, data in parts]
    print(json.dumps(read, default=plain))
consumer.close()
