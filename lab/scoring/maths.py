"""Whether two pieces of LaTeX are equal, by `math-verify`, which runs this file in a process of its own.

Its own time limits need the main thread, and cannot stop a power such as 5^{5^{5^{5^5}}}
(huggingface/Math-Verify#65).
"""

import atexit
import json
import signal
import subprocess
import sys
from functools import cache, lru_cache
from threading import Lock

from lab.errors import LabError

_CPU_SECONDS = 5
_ONE_AT_A_TIME = Lock()


@lru_cache(maxsize=4096)
def are_equal(reference: str, given: str) -> bool:
    """False if it takes too long to tell."""
    with _ONE_AT_A_TIME:
        checker, reply = _checker(), ""
        assert checker.stdin and checker.stdout
        try:
            print(json.dumps([reference, given, _CPU_SECONDS]), file=checker.stdin, flush=True)
            reply = checker.stdout.readline()
        finally:
            if not reply:  # After Ctrl-C too, or its late reply would be taken for the next one.
                _checker.cache_clear()
                _end(checker)
        if not reply and checker.returncode != -signal.SIGPROF:
            raise LabError("The process that checks maths failed. Check that math-verify is installed.")
        return reply == "True\n"


@cache
def _checker() -> "subprocess.Popen[str]":
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    checker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
    atexit.register(_end, checker)
    return checker


def _end(checker: "subprocess.Popen[str]") -> None:
    with checker:
        checker.kill()


def _serve() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    for line in sys.stdin:
        *pieces, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # The signal has no handler, so it ends the process.
        reference, given = (
            parse(rf"\boxed{{{piece}}}", [LatexExtractionConfig()], parsing_timeout=0) for piece in pieces
        )
        print(verify(reference, given, timeout_seconds=0), flush=True)


if __name__ == "__main__":
    _serve()
