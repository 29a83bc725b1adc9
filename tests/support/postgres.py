"""A real PostgreSQL server on loopback."""

import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from tests.support.programs import free_port, program


class Server:
    def __init__(self, folder):
        self._data, self._port, self._names = folder / "data", free_port(), itertools.count()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--auth=trust", "--username=nextbar", "--no-sync", "--encoding=UTF8")

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self._data / "log")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def new_database(self):
        server, name = (
            f"postgresql://nextbar:secret@127.0.0.1:{self._port}",
            f"d{next(self._names)}",
        )
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, name, *arguments):
        command = [program(name, *Path("/usr/lib/postgresql").glob("*/bin")), *arguments]
        subprocess.run(
            [*command, "-D", self._data], check=True, user=self._user, cwd="/", capture_output=True
        )


@contextmanager
def postgres_server():
    with TemporaryDirectory() as folder:
        server = Server(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
