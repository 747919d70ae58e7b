"""Servers for tests: private ones that may be killed and restarted, and the machine's shared ones.

with RedisServer(persistent=True) as redis:
    ...  # use redis.url
    redis.kill()
    redis.start()  # same port, same data
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.needs import absent, free_port, need_program, need_server

STORE_KINDS = ("sqlite", "redis", "postgres", "mysql")
_SHARED = {
    "redis": (6379, "redis://127.0.0.1:6379/0"),
    "postgres": (5432, "postgresql://postgres@127.0.0.1:5432/test"),
    "mysql": (3306, "mysql://root@127.0.0.1:3306/test"),
}


def store_url(kind, tmp_path):
    """A store of this kind. All but SQLite are shared, so use `new_namespace` and `clear_namespace`."""
    if kind == "sqlite":
        return f"sqlite:///{tmp_path / 'store.sqlite3'}"
    port, url = _SHARED[kind]
    need_server(kind, port)
    return url


def new_namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


def clear_namespace(url, namespace):
    from aibatch_celery.stores.choose import open_store

    store = open_store(url, namespace)
    while records := store.scan("", 500):
        for record in records:
            store.delete(record.key, record.version)


class Server:
    """A process with its own folder and loopback port. Leaving the `with` block removes both."""

    user = None
    url: str

    def __init__(self):
        self.port = free_port()
        self.process = None

    def __enter__(self):
        # Not under pytest's tmp_path, which another user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="aibatch-server-"))
        try:
            if self.user:
                shutil.chown(self.folder, self.user)
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, timeout=90):
        """Return once the server answers."""
        log = self.folder / "server.log"
        self.process = self.spawn(self.command(), log)
        give_up = time.monotonic() + timeout
        while True:
            try:
                return self.ping()
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > give_up:
                    raise RuntimeError(f"{self.url} did not start:\n{log.read_text()[-3000:]}") from error
                time.sleep(0.02)

    def kill(self):
        """SIGKILL the server and the processes that it started."""
        if self.process is None or self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)  # So that it starts no more of them.
        children = psutil.Process(self.process.pid).children(recursive=True)
        for process in (*children, self.process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)

    def restart(self):
        self.kill()
        self.start()

    def spawn(self, command, log):
        with log.open("ab") as output:
            return subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env={**os.environ, **self.environment()},
                user=self.user,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def prepare(self):
        """Fill the folder, before the first start."""

    def environment(self):
        return {}


class RedisServer(Server):
    """`config` takes redis.conf's names, as in `RedisServer(maxmemory_policy="allkeys-lru")`."""

    def __init__(self, persistent=False, **config):
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        durability = {"appendonly": "yes", "appendfsync": "always"} if persistent else {}
        self.config = {"bind": "127.0.0.1", "port": self.port, "save": '""', **durability, **config}

    def prepare(self):
        lines = (f"{name.replace('_', '-')} {value}\n" for name, value in self.config.items())
        (self.folder / "redis.conf").write_text("".join(lines))

    def command(self):
        return [need_program("redis-server"), "redis.conf"]

    def client(self):
        import redis

        return redis.Redis.from_url(self.url, password=self.config.get("requirepass"))

    def ping(self):
        with self.client() as client:
            client.ping()


class PostgresServer(Server):
    """`config` takes postgresql.conf's names."""

    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __init__(self, **config):
        super().__init__()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.config = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "shared_buffers": "16MB",
            "dynamic_shared_memory_type": "mmap",
            **config,
        }
        self.programs = _find("initdb", "/usr/lib/postgresql/*/bin").resolve().parent

    def prepare(self):
        log = self.folder / "initdb.log"
        options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        if self.spawn([self.programs / "initdb", *options], log).wait():
            raise RuntimeError(log.read_text())

    def command(self):
        settings = (f"--{name}={value}" for name, value in self.config.items())
        return [self.programs / "postgres", "-D", "data", *settings]

    def ping(self):
        import psycopg

        psycopg.connect(self.url, connect_timeout=2).close()

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # Unlike SIGKILL, this frees its shared memory.
            self.process.wait()
        super().__exit__()


class RabbitServer(Server):
    """A node of its own. `consumer_timeout` is in seconds."""

    def __init__(self, consumer_timeout=None):
        super().__init__()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        self.consumer_timeout = consumer_timeout
        self.mapper_port, self.cluster_port = free_port(), free_port()
        self.mapper = None
        # Debian's script on PATH switches user and ignores our folders, so the real one comes first.
        debian = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
        self.program = debian if debian.exists() else need_program("rabbitmq-server")

    def prepare(self):
        lines = [f"listeners.tcp.1 = 127.0.0.1:{self.port}"]
        if self.consumer_timeout:
            lines.append(f"consumer_timeout = {int(self.consumer_timeout * 1000)}")
        (self.folder / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
        (self.folder / "plugins").write_text("[].\n")
        # Left to Erlang, the port mapper would become a daemon and outlive the test.
        self.mapper = self.spawn([need_program("epmd")], self.folder / "epmd.log")

    def environment(self):
        return {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.mapper_port),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self.cluster_port),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "absent.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none "
                "-kernel inet_dist_use_interface {127,0,0,1} -rabbit channel_tick_interval 500"
            ),
        }

    def command(self):
        return [self.program]

    def ping(self):
        import amqp

        with amqp.Connection(f"127.0.0.1:{self.port}", connect_timeout=2) as connection:
            connection.channel()

    def __exit__(self, *_):
        self.kill()
        if self.mapper:
            self.mapper.kill()
            self.mapper.wait()
        super().__exit__()


def _find(program, folders):
    found = shutil.which(program) or max(Path("/").glob(f"{folders.lstrip('/')}/{program}"), default=None)
    return Path(found or absent(f"{program} is not installed"))
