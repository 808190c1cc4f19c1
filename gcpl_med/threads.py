"""Idle threads must sleep. One that spins keeps the core from the thread that it waits for."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_USERS_CHOICES = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}


def shorten_waits() -> None:
    """The libraries' own waits last milliseconds, and most of our operations far less."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # 2 ** 16 cycles
    if not _USERS_CHOICES.isdisjoint(os.environ):
        return
    os.environ["GOMP_SPINCOUNT"] = "1000"
    os.environ["KMP_BLOCKTIME"] = "1"  # millisecond, for LLVM's and Intel's OpenMP
    if torch := sys.modules.get("torch._C"):  # too late: OpenMP reads these when it is loaded
        with suppress(OSError, AttributeError):
            _park_a_team(ctypes.CDLL(torch.__file__))


def _park_a_team(library: ctypes.CDLL) -> None:
    """GNU OpenMP all but stops spinning once its threads outnumber the processors."""
    in_parallel, nothing = library.GOMP_parallel, library.omp_get_thread_num

    def park() -> None:
        in_parallel(nothing, None, library.omp_get_num_procs(), 0)
        threading.Event().wait()  # a team lives as long as the thread that started it

    threading.Thread(target=park, name="gcpl-med idle team", daemon=True).start()


@contextmanager
def one_lapack_thread() -> Iterator[None]:
    """For SciPy's QR and SVD, whose threads spin for each other whatever they are told."""
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas")
    scipys = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
    with pools.select(filepath=scipys).limit(limits=1):
        yield
