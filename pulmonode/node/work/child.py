"""The analysis process: the only part of the node that loads the networks and decodes images.

Requests come on standard input. Replies go to the descriptor given as the first argument. The second
is a `Start`.
"""

import errno
import functools
import gc
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from pulmonode.config.profile import Profile, load_profile
from pulmonode.errors import IncompleteSeries, NothingToAnalyse, SettingsError, TryLater, UnfitInput
from pulmonode.memory import give_back_memory
from pulmonode.node.logs import trace_of
from pulmonode.node.work.messages import (
    REQUEST,
    Checked,
    Finished,
    NoticeRequest,
    Ready,
    Reply,
    Request,
    Start,
    Step,
    Stopped,
)

if TYPE_CHECKING:
    from pulmonode.dicom_io.results import ResultObject


def _read_requests(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    # The pipe closes however the node dies, and its work must not go on without it.
    os._exit(0)


def _analyse(request: Request, profile: Profile, reply: Callable[[Reply], None]) -> Finished:
    from pulmonode.api import analyze_loaded
    from pulmonode.node.work.repeats import load

    def progress(stage: str, done: int, total: int) -> None:
        reply(Step(stage=stage, done=done, total=total, at=time.time()))

    series, earlier = load(request, progress)
    standing = request.standing.digest if request.standing else None
    result = analyze_loaded(series, request.out, profile, None, progress, earlier, request.wanted, standing)
    return _finished(result.uid, result.objects, partial=result.findings.partial)


def _write_notice(request: NoticeRequest) -> Finished:
    from pulmonode.dicom_io.results import write_not_analysed
    from pulmonode.node.work.glance import is_awaited

    awaited = is_awaited(request.files, decode=request.decode)
    if written := awaited and write_not_analysed(request.files, request.reason, request.out):
        return _finished(*written, partial=False)
    raise NothingToAnalyse("It is not known to be one patient's chest.")


def _finished(uid: str, objects: Iterable["ResultObject"], *, partial: bool) -> Finished:
    listed = [
        {
            "kind": str(made.kind),
            "file": made.path.name,
            "sop_class_uid": str(made.sop_class_uid),
            "sop_instance_uid": str(made.sop_instance_uid),
        }
        for made in objects
    ]
    return Finished(uid=uid, partial=partial, objects=listed)


def _answer(
    request: Request | NoticeRequest, profile_named: Callable[[str], Profile], reply: Callable[[Reply], None]
) -> Finished | Stopped:
    try:
        if isinstance(request, NoticeRequest):
            return _write_notice(request)
        return _analyse(request, profile_named(request.profile), reply)
    except NothingToAnalyse as cause:
        return Stopped(kind="skipped", reason=str(cause))
    except IncompleteSeries as cause:
        return Stopped(kind="incomplete", reason=str(cause))
    except UnfitInput as cause:
        return Stopped(kind="refused", reason=str(cause))
    except (TryLater, SettingsError) as cause:
        return Stopped(kind="later", reason=str(cause))
    except Exception as error:  # noqa: BLE001 (a bug fails one job, and the node logs its trace)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return Stopped(kind="later", reason="The data folder is full.")
        return Stopped.by_bug(error)


def main(descriptor: int, start: Start) -> None:
    # A service manager signals every process of the node. It is for the node to end this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    replies, lock = Connection(descriptor, readable=False), threading.Lock()

    def reply(message: Reply) -> None:
        with lock:
            replies.send_bytes(message.model_dump_json().encode())

    @functools.cache
    def profile_named(name: str) -> Profile:
        return load_profile(name).with_scoring(start.scoring)

    try:
        from pulmonode.api import warm_up
        from pulmonode.context import check

        if start.check:
            for name in start.profiles:
                check(profile_named(name))
            reply(Checked())
        for name in start.profiles:
            warm_up(profile_named(name))
    except Exception as error:  # noqa: BLE001 (no patient's data has been read, so the message is safe)
        reason = str(error) if isinstance(error, SettingsError) else f"The analysis cannot start ({error})."
        reply(Stopped(kind="later", reason=reason, trace=trace_of(error)))
        os._exit(1)
    # What is loaded by now stays, and each full collection would otherwise walk through all of it.
    gc.collect()
    gc.freeze()
    give_back_memory()
    # From here on there is patient data, and codecs and libraries print the values that they stumble on.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    reply(Ready())
    while True:
        reply(_answer(REQUEST.validate_json(requests.get()), profile_named, reply))


if __name__ == "__main__":
    main(int(sys.argv[1]), Start.model_validate_json(sys.argv[2]))
