"""How many connections the process can afford, by its limit on open files."""

import sys

WANTED_FILES = 10_240
_FOR_FILES = 0.25  # the share that is kept for the store, files of bars and fetches


def raise_file_limit() -> None:
    """Up to the hard limit. The usual soft one of 1,024 only protects users of select()."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < WANTED_FILES:
            wanted = min(WANTED_FILES, hard) if hard >= 0 else WANTED_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def most_connections() -> int:
    files = WANTED_FILES
    if sys.platform != "win32":
        import resource

        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        files = min(files, soft) if soft >= 0 else files
    return int(files * (1 - _FOR_FILES))
