"""`pulmonode worker`, as its admin runs it."""

import signal
import subprocess
import sys

import psutil

from tests.peers import wait_for


class WorkerProcess:
    def __init__(self, config, log):
        self._log = log
        with log.open("a") as file:
            command = [sys.executable, "-m", "pulmonode", "worker", "--config", config]
            self.process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def child(self):
        (child,) = self.process.children()
        return child

    def wait_for_line(self, text):
        def logged():
            assert self.process.poll() is None, self.log
            return text in self.log

        wait_for(logged, f"'{text}' in the worker's log")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for process in (*self.process.children(), self.process):
                process.kill()
            self.process.wait()
