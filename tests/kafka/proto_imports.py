"""Compiles a Protobuf schema with protoc, against the files that Confluent's registry has built in."""

import tempfile
from pathlib import Path

from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet


def known_files():
    modules = [descriptor_pb2, wrappers_pb2, meta_pb2, decimal_pb2]
    return [FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules]


def compile_proto(text):
    from grpc_tools import protoc

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "row.proto").write_text(text)
        (folder / "known").write_bytes(FileDescriptorSet(file=known_files()).SerializeToString())
        arguments = [f"-I{folder}", f"--descriptor_set_in={folder}/known", f"-o{folder}/out", "row.proto"]
        if protoc.main(["protoc", *arguments]) != 0:
            raise ValueError("protoc refuses it")
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]
