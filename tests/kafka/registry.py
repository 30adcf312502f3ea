"""A schema registry that follows Confluent's REST API.

registry.py [--confluent PORT] [--level LEVEL] [--credentials USER:PASSWORD] [--tls PEM] [--port N]:
prints its port, and serves on loopback.

PORT is that of Confluent.java, which has Confluent's own code print and judge Avro and Protobuf schemas.
Without it, the registry takes any schema as it comes.
"""

import argparse
import base64
import json
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

schemas = []
subjects = {}
posts = []


def error(code, message):
    return int(str(code)[:3]), {"error_code": code, "message": message}


def examine(entry, versions):
    """Gives the entry as it is stored, and what it contradicts. An invalid one raises ValueError."""
    if not options.confluent:
        return entry, []
    earlier = [version["schema"] for version in versions]
    if entry["schemaType"] == "JSON":
        import json_compatibility

        return entry, json_compatibility.judge(entry["schema"], earlier, options.level)
    question = json.dumps({**entry, "earlier": earlier, "level": options.level}).encode()
    with urlopen(f"http://127.0.0.1:{options.confluent}/judge", question) as response:
        verdict = json.load(response)
    if "failure" in verdict:
        raise ValueError(verdict["failure"])
    return {**entry, "schema": verdict["canonical"]}, verdict["conflicts"]


def described(subject, entry):
    version = subjects[subject].index(entry) + 1
    return 200, {"subject": subject, "version": version, "id": schemas.index(entry) + 1, **entry}


def register(subject, entry):
    entry, conflicts = examine(entry, subjects.get(subject, []))
    if entry not in subjects.get(subject, []):
        if conflicts:
            return error(
                409, f'Schema is incompatible with an earlier one for subject "{subject}": {conflicts}'
            )
        subjects.setdefault(subject, []).append(entry)
    if entry not in schemas:
        schemas.append(entry)
    return 200, {"id": schemas.index(entry) + 1}


def answer(method, path, query, body):
    entry = {"schemaType": body.get("schemaType", "AVRO"), "schema": body.get("schema")}
    match method, path:
        case "POST", ["subjects", subject, "versions"]:
            return register(subject, entry)
        case "POST", ["compatibility", "subjects", subject, "versions"]:
            conflicts = examine(entry, subjects.get(subject, []))[1]
            return 200, {"is_compatible": not conflicts, "messages": conflicts}
        case "PUT", ["config"]:
            options.level = body["compatibility"]
            return 200, body
        case _, ["subjects", subject, *_] if subject not in subjects:
            return error(40401, "Subject not found")
        case "POST", ["subjects", subject]:
            entry = examine(entry, [])[0]
            return (
                described(subject, entry) if entry in subjects[subject] else error(40403, "Schema not found")
            )
        case "GET", ["subjects"]:
            return 200, list(subjects)
        case "GET", ["subjects", subject, "versions"]:
            return 200, list(range(1, len(subjects[subject]) + 1))
        case "GET", ["subjects", subject, "versions", version]:
            return described(subject, subjects[subject][-1 if version == "latest" else int(version) - 1])
        case "GET", ["schemas", "types"]:
            return 200, ["AVRO", "PROTOBUF", "JSON"]
        case "GET", ["schemas", "ids", number] if "serialized" in query:
            from proto_imports import compile_proto

            descriptor = compile_proto(schemas[int(number) - 1]["schema"]).SerializeToString()
            return 200, {"schemaType": "PROTOBUF", "schema": base64.b64encode(descriptor).decode()}
        case "GET", ["schemas", "ids", number]:
            return 200, schemas[int(number) - 1]
        case "GET", ["report"]:  # For the tests alone.
            return 200, {"subjects": subjects, "posts": posts}
    return error(404, "HTTP 404 Not Found")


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
            try:
                status, content = answer(self.command, unquote(url.path).split("/")[1:], url.query, body)
            except ValueError as failure:
                status, content = error(42201, f"Invalid schema: {failure}")
        encoded = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *_):
        pass


parser = argparse.ArgumentParser()
parser.add_argument("--confluent", type=int)
parser.add_argument("--level", choices=["BACKWARD", "BACKWARD_TRANSITIVE"], default="BACKWARD")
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
