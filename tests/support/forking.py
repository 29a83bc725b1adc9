"""Starts `nextbar serve` many times, by forking a parent that has compiled but opened nothing.

Each service counts the threads that are inside each of `PLACES` in a file, which outlasts a kill.
"""

import gc
import json
import os
import re
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from tempfile import NamedTemporaryFile

import numpy as np

from nextbar.cli import main
from nextbar.engine.warmup import warm_up
from tests.support.running import TOKEN, environment, eventually

PLACES = {
    "push": ["nextbar.live.service:Service.push_bars"],
    "rebuild": ["nextbar.live.rebuild:Rebuild._start_anew"],
    "rebuild after a correction": ["nextbar.live.rebuild:Rebuild._start_anew"],
    "PUT": ["nextbar.live.service:Service.add_series"],
    "DELETE": ["nextbar.live.service:Service.remove_series"],
    "commit": [
        "nextbar.store.store:Store.commit",
        "nextbar.store.added_series:StoredWatchlist.write",
    ],
    "migration": ["nextbar.store.opening:_migrate"],
    "backup copy": ["nextbar.store.opening:_copy"],
    "new tables": ["alembic.command:upgrade"],
}
ONLY_IF = {
    "rebuild after a correction": lambda job: job.live.revisions.cause == "bars were corrected"
}


class ForkedService:
    """One run of `nextbar serve`."""

    def __init__(self, pid, log, inside):
        self.pid, self.log, self._inside = pid, log, inside

    def url(self):
        return eventually(lambda: re.search(r"serving .* at (http://[\d.:]+)", self._logged()))[1]

    def places(self):
        """Where it is, or where it was when it was killed."""
        return {place for place, count in zip(PLACES, self._inside.tolist(), strict=True) if count}

    def _logged(self):
        text = self.log.read_text()
        assert not re.search(r"ERROR|Traceback|^nextbar: ", text, re.MULTILINE), text
        return text


@contextmanager
def forking():
    """Gives `killed(config)`, which runs a service for the length of a block, and then kills it."""
    with (
        NamedTemporaryFile() as counts,
        subprocess.Popen(
            [sys.executable, "-m", __name__, counts.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
            env=environment(NEXTBAR_TOKEN=TOKEN, OPENBLAS_NUM_THREADS="1"),
        ) as parent,
    ):
        inside = np.memmap(counts.name, np.int64, "w+", shape=len(PLACES))

        def ask(line):
            print(line, file=parent.stdin, flush=True)
            return int(parent.stdout.readline())

        @contextmanager
        def killed(config):
            inside[:] = 0
            (log := config.with_name("log.txt")).write_text("")
            service = ForkedService(ask(json.dumps([str(config), str(log)])), log, inside)
            try:
                yield service
            finally:
                os.kill(service.pid, signal.SIGKILL)
                code = ask("wait")
            assert code == -signal.SIGKILL, service._logged()
            service._logged()

        yield killed


def _count_calls(path, place, inside, lock):
    owner, name = re.fullmatch(r"(.*)[.:](\w+)", path).groups()
    function, index = resolve_name(path), list(PLACES).index(place)

    def counted(*arguments, **keywords):
        if place in ONLY_IF and not ONLY_IF[place](*arguments):
            return function(*arguments, **keywords)
        with lock:
            inside[index] += 1
        try:
            return function(*arguments, **keywords)
        finally:
            with lock:
                inside[index] -= 1

    setattr(resolve_name(owner), name, counted)


def _serve(config, log):
    try:
        os.dup2(os.open(log, os.O_WRONLY), sys.stderr.fileno())
        os.chdir(Path(config).parent)
        sys.argv = ["nextbar", "serve", "--config", config, "--port", "0"]
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _fork_on_request(counts):
    inside, lock = np.memmap(counts, np.int64, shape=len(PLACES)), threading.Lock()
    for place, paths in PLACES.items():
        for path in paths:
            _count_calls(path, place, inside, lock)
    for module in ("nextbar.cli.serve", "sqlalchemy.dialects.sqlite", "uvloop", "anyio.to_thread"):
        resolve_name(module)
    warm_up()
    gc.freeze()
    while line := sys.stdin.readline():
        if not (pid := os.fork()):
            _serve(*json.loads(line))
        print(pid, flush=True)
        if not sys.stdin.readline():  # whoever asked for it is gone
            os.kill(pid, signal.SIGKILL)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _fork_on_request(sys.argv[1])
