"""The retry policy repeats only what it is told to, pauses as told, and raises the last error when it gives up."""

import asyncio

import pytest

from evalledger_host.retries import RetryPolicy, backoff


def failing(*errors):
    """Returns a function that raises each error in turn, and then returns "done"."""
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


def test_backoff_doubles_up_to_its_longest_pause():
    slept = []
    assert RetryPolicy(OSError, backoff(1, 5)).call(failing(*[OSError()] * 5), slept.append) == "done"
    assert slept == [1, 2, 4, 5, 5]


def test_the_last_error_is_raised_when_the_pauses_run_out():
    slept = []
    with pytest.raises(OSError, match="third"):
        RetryPolicy(OSError, (0, 2)).call(failing(OSError(), OSError(), OSError("third")), slept.append)
    assert slept == [0, 2]


@pytest.mark.parametrize("error", [KeyError(), KeyboardInterrupt(), OSError("lasting")])
def test_another_kind_of_error_is_not_retried(error):
    policy = RetryPolicy(OSError, (0, 0, 0), when=lambda error: not error.args)
    with pytest.raises(type(error)):
        policy.call(failing(OSError(), error))


def test_it_gives_up_when_the_sleep_is_interrupted():
    with pytest.raises(OSError, match="first"):
        RetryPolicy(OSError, (0,)).call(failing(OSError("first")), lambda _: True)


def test_an_asynchronous_call_is_retried_with_the_pauses_that_a_function_chooses():
    call, slept = failing(OSError(), OSError()), []

    async def function():
        return call()

    async def sleep(seconds):
        slept.append(seconds)

    policy = RetryPolicy(OSError, lambda failed: 10 * failed.number)
    assert asyncio.run(policy.call_async(lambda: function(), sleep)) == "done"
    assert slept == [10, 20]
