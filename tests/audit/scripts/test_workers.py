"""The stand-in for a pool of workers answers as the standard library's does."""

from multiprocessing.pool import ThreadPool

import pytest

from backtest.audit.scripts.runner.workers import in_this_thread


@pytest.mark.parametrize("divisor", [2, 0])
@pytest.mark.parametrize("method", ["apply_async", "map_async", "starmap_async"])
def test_callbacks_hear_what_they_would(method, divisor):
    given = {"apply_async": (divisor,), "map_async": [divisor], "starmap_async": [(divisor,)]}

    def heard_from(make_pool):
        heard = []
        with make_pool(1) as pool:
            call = getattr(pool, method)
            hooks = {"callback": heard.append, "error_callback": lambda e: heard.append(type(e))}
            call(lambda by: 1 / by, given[method], **hooks).wait()
        return heard

    assert heard_from(in_this_thread(ThreadPool)) == heard_from(ThreadPool) != []
