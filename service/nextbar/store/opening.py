"""Opens the store in a data folder: locked, created or migrated. Also copies it."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock, Timeout

from nextbar.store.database import Database, StoreError, run
from nextbar.store.postgres import Postgres
from nextbar.store.sqlite import SQLite
from nextbar.store.store import Store
from nextbar.system.atomic import atomic_write, remove_partials

log = logging.getLogger(__name__)

FILE_NAME = "nextbar.db"
MIGRATIONS = Path(__file__).with_name("migrations")


@contextmanager
def open_store(
    data_dir: Path, url: str | None = None, migrations: Path = MIGRATIONS
) -> Iterator[Store]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(data_dir / "lock", blocking=False, thread_local=False).acquire()
    except Timeout:
        raise StoreError(
            f"another nextbar is using {data_dir}; stop it, or give this one its own --data-dir"
        ) from None
    database = Postgres(url, _instance(data_dir)) if url else SQLite(data_dir / FILE_NAME)
    with lock, closing(database):
        database.verify()
        _migrate(database, data_dir, migrations)
        yield Store(database)


def back_up(data_dir: Path, url: str | None, target: Path) -> None:
    """Copies a store, running or not, to a new SQLite file."""
    if target.exists():
        raise StoreError(f"{target} exists already; name a new file")
    if not url and not (data_dir / FILE_NAME).exists():
        raise StoreError(f"there is no store in {data_dir}; name its folder with --data-dir")
    with closing(Postgres(url, "") if url else SQLite(data_dir / FILE_NAME)) as database:
        _copy(database, target)


def _copy(database: Database, target: Path) -> None:
    with atomic_write(target) as partial:
        database.copy_to(partial)


def _migrate(database: Database, data_dir: Path, migrations: Path) -> None:
    config = Config()
    config.set_main_option("script_location", str(migrations).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    with database.transaction() as connection:
        found = MigrationContext.configure(connection).get_current_revision()
    if found == scripts.get_current_head():
        return
    if found is not None:
        if found not in {script.revision for script in scripts.walk_revisions()}:
            raise StoreError(
                f"the store has format {found}, from a newer nextbar; upgrade, or restore a backup"
            )
        backup = data_dir / f"nextbar.format-{found}.db"
        log.info("copying the store to %s before migrating it", backup)
        remove_partials(backup)
        _copy(database, backup)
    with database.transaction(write=True) as connection:
        if isinstance(database, Postgres):  # instances that start together take turns
            run(connection, "SELECT pg_advisory_xact_lock(0)")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def _instance(data_dir: Path) -> str:
    path = data_dir / "instance"
    if not path.exists():
        path.write_text(secrets.token_hex(8))
    return path.read_text()
