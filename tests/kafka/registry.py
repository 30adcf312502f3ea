"""A schema registry that follows Confluent's REST API, at compatibility level BACKWARD.

registry.py [--credentials USER:PASSWORD] [--tls PEM] [--port N]: prints its port, and serves on loopback.
"""

import argparse
import base64
import json
import ssl
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import avro.compatibility
import avro.schema
import jsonschema
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc


def compile_proto(text):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "row.proto").write_text(text)
        if protoc.main(["protoc", f"-I{folder}", f"-o{folder}/out", "row.proto"]) != 0:
            raise ValueError("protoc refuses it")
        return FileDescriptorSet.FromString((Path(folder) / "out").read_bytes()).file[0]


def parse_json(text):
    schema = json.loads(text)
    jsonschema.Draft7Validator.check_schema(schema)
    return schema


def avro_conflicts(old, new):
    return sorted(avro.compatibility.ReaderWriterCompatibilityChecker().get_compatibility(new, old).messages)


def proto_conflicts(old, new):
    def kinds(file):
        return {(m.name, f.number): (f.type, f.type_name) for m in file.message_type for f in m.field}

    before, after = kinds(old), kinds(new)
    return [
        f"FIELD_SCALAR_KIND_CHANGED {key}" for key in before if after.get(key, before[key]) != before[key]
    ]


def json_conflicts(old, new):
    if "oneOf" in old and "oneOf" in new:
        return [it for pair in zip(old["oneOf"], new["oneOf"], strict=False) for it in json_conflicts(*pair)]
    if old.get("type") != new.get("type"):
        return ["TYPE_CHANGED"]
    before, after = old.get("properties", {}), new.get("properties", {})
    found = [it for name in before.keys() & after.keys() for it in json_conflicts(before[name], after[name])]
    if after.keys() - before.keys() and old.get("additionalProperties", True):
        found.append("PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL")
    if before.keys() - after.keys() and not new.get("additionalProperties", True):
        found.append("PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL")
    return found


TYPES = {
    "AVRO": (avro.schema.parse, avro_conflicts),
    "PROTOBUF": (compile_proto, proto_conflicts),
    "JSON": (parse_json, json_conflicts),
}
schemas = []
subjects = {}
posts = []


def error(code, message):
    return int(str(code)[:3]), {"error_code": code, "message": message}


def register(subject, entry):
    parse, conflicts = TYPES[entry["schemaType"]]
    try:
        parsed = parse(entry["schema"])
    except Exception as failure:
        return error(42201, f"Invalid schema: {failure}")
    versions = subjects.setdefault(subject, [])
    if entry not in versions:
        if versions and (found := conflicts(parse(versions[-1]["schema"]), parsed)):
            return error(409, f'Schema is incompatible with an earlier one for subject "{subject}": {found}')
        versions.append(entry)
    if entry not in schemas:
        schemas.append(entry)
    return 200, {"id": schemas.index(entry) + 1}


def answer(method, path, query, body):
    entry = {"schemaType": body.get("schemaType", "AVRO"), "schema": body.get("schema")}
    match method, path:
        case "POST", ["subjects", subject, "versions"]:
            return register(subject, entry)
        case "POST", ["subjects", subject] if entry in subjects.get(subject, []):
            return 200, {"subject": subject, "id": schemas.index(entry) + 1, **entry}
        case "POST", ["subjects", subject]:
            return (
                error(40403, "Schema not found") if subject in subjects else error(40401, "Subject not found")
            )
        case "GET", ["schemas", "types"]:
            return 200, list(TYPES)
        case "GET", ["schemas", "ids", number] if "serialized" in query:
            descriptor = compile_proto(schemas[int(number) - 1]["schema"]).SerializeToString()
            return 200, {"schemaType": "PROTOBUF", "schema": base64.b64encode(descriptor).decode()}
        case "GET", ["schemas", "ids", number]:
            return 200, schemas[int(number) - 1]
        case "GET", ["report"]:  # For the tests alone.
            return 200, {"subjects": subjects, "posts": posts}
    return error(404, "Not found")


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        expected = options.credentials and f"Basic {base64.b64encode(options.credentials.encode()).decode()}"
        if self.command == "POST":
            posts.append(url.path)
        if expected and self.headers.get("Authorization") != expected:
            status, content = error(401, "Unauthorized")
        else:
            status, content = answer(self.command, unquote(url.path).split("/")[1:], url.query, body)
        encoded = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST = handle_request

    def log_message(self, *_):
        pass


parser = argparse.ArgumentParser()
parser.add_argument("--credentials")
parser.add_argument("--tls")
parser.add_argument("--port", type=int, default=0)
options = parser.parse_args()
server = HTTPServer(("127.0.0.1", options.port), Handler)
if options.tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.tls)
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
