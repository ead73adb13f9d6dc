"""Debian's own redis and postgres, on Unix sockets in a machine's directory."""

import os
import subprocess
from pathlib import Path

from .machine import NOBODY, wait_until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Redis:
    def __init__(self, machine):
        self.machine = machine
        self.socket = machine.directory / "redis.sock"
        self.process = machine.start("redis-server", "--port", 0, "--unixsocket", self.socket,
                                     "--save", "", **QUIET)
        self.pid = self.process.pid
        wait_until(self.socket.exists)

    def load(self, *options):
        """Starts redis-benchmark: by default a mix of commands, without end."""
        options = options or ("-l", "-P", 16, "-r", 10000, "-n", 20000,
                              "-t", "set,get,incr,lpush,lpop,sadd,hset,zadd")
        return self.machine.start("redis-benchmark", "-s", self.socket, "-q", *options, **QUIET)


class Postgres:
    def __init__(self, machine):
        self.machine = machine
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin/postgres")).parent
        self.home = machine.directory / "postgres"
        self.home.mkdir()
        self.options = {"cwd": self.home}
        if os.geteuid() == 0:  # which postgres refuses to be
            os.chown(self.home, NOBODY, NOBODY)
            self.options.update(user=NOBODY, group=NOBODY, extra_groups=[])
        machine.run(self.programs / "initdb", "--no-sync", "-A", "trust", "--locale=C", "data",
                    **self.options)
        self.process = machine.start(self.programs / "postgres", "-D", "data", "-F", "-h", "",
                                     "-k", self.home, **QUIET, **self.options)
        self.pid = self.process.pid
        wait_until(lambda: self.client("pg_isready", status=None).returncode == 0)
        self.client("pgbench", "-i", "-q")

    def client(self, program, *arguments, **options):
        return self.machine.run(self.programs / program, "-h", self.home, *arguments,
                                env={**self.machine.env, "PGDATABASE": "postgres"},
                                **self.options, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """An orderly end, since SIGKILL would leave its shared memory behind."""
        self.process.terminate()
        self.process.wait(60)
