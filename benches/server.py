"""A throwaway Postgres with default settings, apart from logical decoding."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# Readers log in with no password, so that way in leads only to a role with no power.
SUPERUSER = "admin"
READER = "postgres"
DATABASE = "bench"
ACCESS = f"""local all all trust
host {DATABASE} {READER} samenet trust
host all {SUPERUSER} samenet scram-sha-256
"""
CERTIFY = "openssl req -x509 -nodes -subj /CN=bench -keyout data/server.key -out data/server.crt"


class BenchError(Exception):
    """A cause that is shown without a traceback."""


@dataclass(frozen=True)
class Host:
    """This machine, or a network namespace on it."""

    namespace: str = ""
    address: str = "127.0.0.1"

    @property
    def enter(self) -> list[str]:
        """What goes before a command that is to run there."""
        return ["nsenter", f"--net=/run/netns/{self.namespace}"] if self.namespace else []


THIS_MACHINE = Host()


@dataclass(frozen=True)
class Server:
    host: Host
    programs: Path
    folder: Path
    port: int
    account: pwd.struct_passwd | None
    """Who runs the server when this process is root."""

    @property
    def url(self) -> str:
        return f"postgres://{READER}@127.0.0.1:{self.port}/{DATABASE}"

    def superuser_url(self, database: str) -> str:
        """Each call sets a new password, so that only the last URL works."""
        password = secrets.token_hex(16)
        self.sql(f"alter role {SUPERUSER} password '{password}'")
        return f"postgres://{SUPERUSER}:{password}@{self.host.address}:{self.port}/{database}"

    def sql(self, script: str, database: str = DATABASE, **variables: int) -> str:
        options = [f"--set={name}={value}" for name, value in {"ON_ERROR_STOP": 1, **variables}.items()]
        return self.run("psql", "-XAtq", *options, *self.login(database), stdin=script)

    def login(self, database: str = DATABASE) -> list[str]:
        """The arguments with which one of Postgres's programs connects as the superuser."""
        return [f"--host={self.folder}", f"--port={self.port}", f"--username={SUPERUSER}", database]

    @contextmanager
    def session(self, database: str = DATABASE) -> Iterator[Callable[[str], str]]:
        """For frequent queries of one row each, since starting psql takes CPU from what is measured."""
        command = [str(self.programs / "psql"), "-XAtq", "--set=ON_ERROR_STOP=1", *self.login(database)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}
        ) as psql:

            def query(statement: str) -> str:
                assert psql.stdout
                print(f"{statement};", file=psql.stdin, flush=True)
                if not (row := psql.stdout.readline()):
                    raise BenchError(f"psql failed in: {statement}")
                return str(row.strip())

            yield query

    def run(self, program: str, *arguments: str, stdin: str = "") -> str:
        return self.run_as_owner([str(self.programs / program), *arguments], stdin)

    def run_as_owner(self, command: list[str], stdin: str = "") -> str:
        account = self.account
        demote = (
            ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
            if account
            else []
        )
        done = subprocess.run(
            [*self.host.enter, *demote, *command],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env={"PATH": os.defpath, "LC_ALL": "C"},
        )
        if done.returncode != 0:
            raise BenchError(f"{command[0]} failed: {done.stderr.strip()}")
        return done.stdout.strip()


@contextmanager
def throwaway_server(host: Host = THIS_MACHINE, /, **more_settings: str) -> Iterator[Server]:
    """In a namespace, it also offers TLS."""
    programs = os.environ.get("WALMASK_PG_BIN")
    if not programs:
        raise BenchError("WALMASK_PG_BIN is not set: run this through `make bench` or scripts/with-postgres")
    with tempfile.TemporaryDirectory(prefix="walmask-bench-") as folder:
        server = Server(host, Path(programs), Path(folder), free_port(), unprivileged_account())
        (server.folder / "hba.conf").write_text(ACCESS)
        if server.account:
            for path in (server.folder / "hba.conf", server.folder):
                shutil.chown(path, server.account.pw_uid, server.account.pw_gid)
        settings = {
            "port": server.port,
            "listen_addresses": ",".join({"127.0.0.1", host.address}),
            "ssl": "on" if host.namespace else "off",
            "unix_socket_directories": folder,
            "hba_file": f"{folder}/hba.conf",
            "wal_level": "logical",
            **more_settings,
        }
        options = " ".join(f"-c {name}='{value}'" for name, value in settings.items())
        server.run("initdb", "--no-sync", "--locale=C", "--encoding=UTF8", f"--username={SUPERUSER}", "data")
        if host.namespace:
            server.run_as_owner(CERTIFY.split())
        try:
            server.run("pg_ctl", "start", "--pgdata=data", "--log=log", f"--options={options}")
            server.sql(f"create database {DATABASE}; create role {READER} login replication", "postgres")
            yield server
        finally:
            with suppress(BenchError):  # It may never have started.
                server.run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")


def unprivileged_account() -> pwd.struct_passwd | None:
    """Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise BenchError("there is no user `postgres` or `nobody` to run the server as: do not run this as root")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
