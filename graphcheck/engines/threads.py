"""How many threads BLAS may use while a graph runs."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_USERS_CHOICES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")


def one_blas_thread() -> AbstractContextManager[object]:
    """Unless the environment states a number.

    BLAS threads spin while they wait for each other. A graph is many short products, so on shared cores, as in CI,
    they cost several times what they can save on idle ones.
    """
    if any(map(os.environ.get, _USERS_CHOICES)):
        return nullcontext()
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
