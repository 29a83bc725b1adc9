import subprocess
import sys
from contextlib import ExitStack, contextmanager

import distributed

from nextbar.sources.simulated import simulated_bars
from tests.support.programs import free_port
from tests.support.running import eventually, finish_training, hand_in, opened, pushed, settings_for

SYMBOLS = [f"S{number}" for number in range(12)]
MARKETS = {symbol: simulated_bars(2_020, seed=seed) for seed, symbol in enumerate(SYMBOLS)}


@contextmanager
def dask(*arguments):
    command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*command, "--dashboard-address=127.0.0.1:0"]) as process:
        try:
            yield process
        finally:
            process.kill()


def one_night(folder, clock, meanwhile=lambda: None, **more):
    with opened(settings_for(folder, *map(pushed, SYMBOLS), **more), clock) as service:
        for start, stop in ((0, 2_010), (2_010, 2_018)):  # the second ends as a night starts
            for symbol, bars in MARKETS.items():
                hand_in(service, bars[start:stop], symbol)
        service.jobs.train_what_is_due()
        meanwhile()
        finish_training(service)
        for symbol, bars in MARKETS.items():
            hand_in(service, bars[2_018:2_019], symbol)
        everything = service.registry.series.values()
        return [
            (item.state.cursor.model, item.state.ensemble.weights.tobytes()) for item in everything
        ]


def test_a_cluster_trains_the_same_models_and_survives_losing_a_worker(tmp_path, clock):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        stack.enter_context(dask("scheduler", f"--port={port}"))
        options = "--no-nanny", "--nthreads=1", f"--local-directory={tmp_path}"
        workers = {
            name: stack.enter_context(dask("worker", address, f"--name={name}", *options))
            for name in "ab"
        }
        watcher = stack.enter_context(distributed.Client(address, timeout=60, set_as_default=False))
        watcher.wait_for_workers(2, timeout=60)

        def kill_a_busy_worker():
            busy = eventually(lambda: [at for at, tasks in watcher.processing().items() if tasks])
            workers[watcher.scheduler_info()["workers"][busy[0]]["name"]].kill()

        remote = one_night(tmp_path / "remote", clock, kill_a_busy_worker, dask_address=address)
    assert remote == one_night(tmp_path / "local", clock)
    assert {model for model, _ in remote} == {"mlp-20200325T000000Z"}
