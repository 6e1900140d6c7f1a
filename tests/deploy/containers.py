"""A stand-in for a container engine, which follows the real Dockerfile and compose files.

A minimal Debian with its own Python takes the place of the base image, and bubblewrap that of the runtime.
The services share a network namespace that holds the compose file's subnet and has no way out.
"""

import ipaddress
import json
import os
import re
import shlex
import shutil
import signal
import string
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.needs import missing, module, program
from tests.peers import wait_for

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
BASE_PACKAGES = "python3-venv,python-is-python3,passwd,ca-certificates,netbase,tzdata"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def run(*command, check=True, **options):
    command = list(map(str, command))
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, check=False, **options)
    assert done.returncode == 0 or not check, f"{shlex.join(command)}\n{done.stdout}\n{done.stderr}"
    return done


def compose(*files, check=True, **variables):
    """`docker compose config`, without the reader's own docker/.env."""
    command = [program("docker-compose"), "--env-file", os.devnull]
    for name in files:
        command += ["--file", DOCKER / name]
    done = run(*command, "config", "--format", "json", check=check, env={"PATH": PATH, **variables})
    return json.loads(done.stdout) if check else done


def _pip_settings():
    """This machine's way to packages, as variables, and the files that they name."""
    listed = re.findall(
        r"^.+\.([\w-]+)='(.*)'$", run(sys.executable, "-m", "pip", "config", "list").stdout, re.M
    )
    variables = {f"PIP_{key.upper().replace('-', '_')}": value for key, value in listed}
    words = [word.removeprefix("file://") for value in variables.values() for word in value.split()]
    # A local index links to files beside it.
    paths = [Path(word.removesuffix("/simple")) for word in words if word.startswith("/")]
    return variables, [path for path in paths if path.exists()]


def _copy_context(target):
    """Follows a .dockerignore that excludes everything, and then lists what it lets in."""
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    unwanted = shutil.ignore_patterns(*(rule.removeprefix("**/") for rule in rules if rule.startswith("**/")))
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target / name, ignore=unwanted)
        else:
            shutil.copy(ROOT / name, target / name)


class Image:
    """What the Dockerfile's instructions leave behind. One that it does not know is an error."""

    def __init__(self, folder):
        if os.geteuid() != 0:
            missing("root, to make namespaces")
        self.root, self.context = folder / "root", folder / "context"
        self.environment, self.user, self.workdir = {"PATH": PATH}, "0:0", "/"
        self.declared, self.output, self._arguments = {}, {}, {}
        self._pip, self._pip_files = _pip_settings()
        _copy_context(self.context)

    def build(self):
        # Torch comes from where the tests' own environment got it.
        given = {"TORCH_INDEX": self._pip.get("PIP_INDEX_URL", "https://pypi.org/simple")}
        with (DOCKER / "Dockerfile").open("rb") as file:
            steps = module("dockerfile_parse").DockerfileParser(fileobj=file).structure
        for step in steps:
            match step["instruction"], step["value"]:
                case "COMMENT", _:
                    pass
                case "FROM", name:
                    self._start_from(name)
                case "ARG", pair:
                    name, default = pair.split("=", 1)
                    self._arguments[name] = given.get(name, default)
                case "ENV", pairs:
                    expanded = string.Template(pairs).substitute(self.environment)
                    self.environment |= dict(pair.split("=", 1) for pair in shlex.split(expanded))
                case "USER", user:
                    self.user = user
                case "WORKDIR", path:
                    self.workdir = path
                case "COPY", words:
                    mode, source, target = words.removeprefix("--chmod=").split()
                    Path(shutil.copy(self.context / source, f"{self.root}{target}")).chmod(int(mode, 8))
                case "RUN", script:
                    self._run(script)
                case "EXPOSE", ports:
                    self.declared["EXPOSE"] = list(map(int, ports.split()))
                case ("VOLUME" | "HEALTHCHECK" | "ENTRYPOINT" | "CMD") as name, text:
                    self.declared[name] = json.loads(text[text.index("[") :])
                case unknown:
                    raise NotImplementedError(unknown)
        return self

    def _start_from(self, name):
        version, suite = re.fullmatch(r"python:([\d.]+)-slim-(\w+)", name).groups()
        run(program("mmdebstrap"), "--variant=apt", f"--include={BASE_PACKAGES}", suite, self.root)
        assert run(*self.command(["python", "--version"])).stdout.startswith(f"Python {version}.")

    def _run(self, script):
        options, variables = ["--unshare-net"], dict(self._arguments)
        if script.startswith("--network=none "):
            script = script.removeprefix("--network=none ")
        else:
            variables |= self._pip
            options = [word for path in self._pip_files for word in ("--ro-bind", path, path)]
            options += ["--ro-bind", "/etc/resolv.conf", "/etc/resolv.conf"]
        if mount := re.match(r"--mount=type=bind,target=(\S+),rw ", script):
            script, options = script[mount.end() :], [*options, "--bind", self.context, mount[1]]
        self.output[script] = run(*self.command(["sh", "-c", script], options, variables)).stdout

    def command(self, words, options=(), variables=None):
        uid, gid = self.user.split(":")
        with (self.root / "etc/passwd").open() as users:
            home = next(fields[5] for line in users if (fields := line.split(":"))[2] == uid)
        environment = {"HOME": home} | self.environment | (variables or {})
        words = words if uid == "0" else [*_unprivileged(uid, gid), *words]
        return sandbox(self.root, [*options, "--chdir", self.workdir], environment, words)


def _unprivileged(user, group):
    return [
        "setpriv",
        f"--reuid={user}",
        f"--regid={group}",
        "--clear-groups",
        "--bounding-set=-all",
        "--inh-caps=-all",
    ]


def sandbox(root, options, environment, words):
    variables = [word for pair in environment.items() for word in ("--setenv", *pair)]
    own = ["--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--as-pid-1", "--clearenv"]
    return list(map(str, [program("bwrap"), "--bind", root, "/", *own, *variables, *options, *words]))


class Stack:
    """The services of a compose model."""

    def __init__(self, model, image, folder):
        self.services, self._image, self._folder, self._running = model["services"], image, folder, {}
        [network] = model["networks"]["default"]["ipam"]["config"]
        self.gateway, self._subnet = network["gateway"], ipaddress.ip_network(network["subnet"])
        self.addresses = {name: str(self._subnet[2 + number]) for number, name in enumerate(self.services)}
        hosts = {"localhost": "127.0.0.1"} | self.addresses
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.items()))

    def __enter__(self):
        address = f"{self.gateway}/{self._subnet.prefixlen}"
        script = f"ip link set lo up && ip address add {address} dev lo && echo && cat"
        command = [program("unshare"), "--net", "sh", "-c", script]
        self._network = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._network.stdout.readline()
        self.inside = [program("nsenter"), f"--net=/proc/{self._network.pid}/ns/net"]
        return self

    def __exit__(self, *_):
        for name in list(self._running):
            self.stop(name, signal.SIGKILL)
        self._network.communicate()

    def volume(self, name, target):
        """A new volume starts as a copy of what the image has in its place."""
        path = self._folder / name
        if not path.exists():
            if (seed := Path(f"{self._image.root}{target}")).exists():
                run("cp", "--archive", seed, path)
            else:
                path.mkdir()
        return path

    def _mounts(self, name, anonymous=()):
        service, options = self.services[name], ["--ro-bind", self._folder / "hosts", "/etc/hosts"]
        options += ["--unshare-uts", "--hostname", name]
        volumes = service.get("volumes", [])
        for target in set(anonymous) - {volume["target"] for volume in volumes}:
            options += ["--bind", self.volume(f"{name}{target}".replace("/", "-"), target), target]
        for volume in sorted(volumes, key=lambda each: each["target"]):
            source, target = volume["source"], volume["target"]
            source = self.volume(source, target) if volume["type"] == "volume" else source
            options += ["--ro-bind" if volume.get("read_only") else "--bind", source, target]
        for target in service.get("tmpfs", []):
            options += ["--perms", "1777", "--tmpfs", target]
        return options + ["--remount-ro", "/"] * service.get("read_only", False)

    def _in_image(self, name, words):
        mounts = self._mounts(name, self._image.declared["VOLUME"])
        return [*self.inside, *self._image.command(words, mounts, self.services[name].get("environment"))]

    def start(self, name):
        declared = self._image.declared
        words = declared["ENTRYPOINT"] + (self.services[name]["command"] or declared["CMD"])
        self._start(name, self._in_image(name, words))

    def start_from_debian(self, name, *entrypoint):
        """This machine's program takes the place of the service's image, with the same mounts and command."""
        service, root = self.services[name], self._folder / f"{name}-root"
        (root / "etc").mkdir(parents=True)
        system = ("/usr", "/bin", "/lib", "/lib64", "/etc/localtime", "/etc/passwd", "/etc/group")
        options = [word for path in system for word in ("--ro-bind-try", path, path)]
        options += ["--perms", "1777", "--tmpfs", "/tmp", *self._mounts(name)]
        user = service.get("user", "root")
        words = [*_unprivileged(user, user), *entrypoint, *(service["command"] or [])]
        self._start(
            name, [*self.inside, *sandbox(root, options, {"PATH": PATH} | service["environment"], words)]
        )

    def _start(self, name, command):
        with (self._folder / f"{name}.log").open("w") as log:
            self._running[name] = psutil.Popen(command, stdout=log, stderr=log)

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def wait_for(self, condition, what):
        def holds():
            for name, process in self._running.items():
                assert process.poll() is None, self.log(name)
            return condition()

        return wait_for(holds, what, every=0.5)

    def process(self, name):
        """Number 1 in its container."""
        return self._running[name].children()[0]

    def stop(self, name, how=signal.SIGTERM):
        with suppress(IndexError, psutil.NoSuchProcess):
            self.process(name).send_signal(how)
        return self._running.pop(name).wait(60)

    def execute(self, name, *words, check=True):
        return run(*self._in_image(name, words), check=check)

    def health(self, name):
        own = self.services[name].get("healthcheck", {}).get("test", [])[1:]
        return self.execute(name, *own or self._image.declared["HEALTHCHECK"], check=False)

    def curl(self, port, path, *options, source=None):
        """A call to a port of the host's loopback, which the engine passes on from the gateway.

        Returns the status and the body.
        """
        [(name, target)] = [
            (name, published["target"])
            for name, service in self.services.items()
            for published in service.get("ports", [])
            if published["published"] == str(port)
        ]
        route = ["--interface", source or self.gateway, "--connect-to", f"::{self.addresses[name]}:{target}"]
        command = [program("curl"), "--silent", "--noproxy", "*", "--write-out", "%{http_code}", *route]
        answer = run(*self.inside, *command, *options, f"http://127.0.0.1:{port}{path}", check=False).stdout
        return int(answer[-3:]), answer[:-3]
