"""Concurrent requests share batches, and each gets its own answer or its own error."""

import asyncio
import random

import pytest

from mgnmt_fairseq.server.batching import Batcher, Overloaded


def batches_of(scenario, capacity=10**6, workers=1, **limits):
    """Runs `scenario` with a batcher that puts the kind before each line."""
    batches = []

    def work(kind, lines, _busy_workers):
        batches.append(lines)
        if "bad" in lines:
            raise KeyError
        return [kind + line for line in lines]

    async def main():
        batcher = Batcher([work] * workers, capacity, **limits)
        running = asyncio.create_task(batcher.run())
        await asyncio.wait_for(scenario(batcher), 30)
        running.cancel()

    asyncio.run(main())
    return batches


def test_requests_of_one_kind_share_a_batch():
    async def scenario(batcher):
        jobs = [("+", ["a", "b"]), ("-", ["c"]), ("+", ["d"]), ("+", [])]
        answers = await asyncio.gather(*(batcher.submit(*job) for job in jobs))
        assert answers == [["+a", "+b"], ["-c"], ["+d"], []]

    assert batches_of(scenario) == [["a", "b", "d"], ["c"]]


def test_requests_are_shared_out_among_the_workers():
    async def scenario(batcher):
        await asyncio.gather(*(batcher.submit("+", [line]) for line in "abcde"))

    assert sorted(batches_of(scenario, workers=2)) == [["a", "b", "c"], ["d", "e"]]


def test_a_long_request_takes_turns_with_short_ones():
    async def scenario(batcher):
        jobs = [("+", [*"abcde"]), ("+", ["x"]), ("-", ["y"])]
        await asyncio.gather(*(batcher.submit(*job) for job in jobs))

    assert batches_of(scenario, batch_length=4) == [["a", "x"], ["y"], ["b", "c"], ["d", "e"]]


def test_a_bad_request_fails_alone():
    async def scenario(batcher):
        jobs = (batcher.submit("+", [line]) for line in ("a", "bad", "b"))
        first, bad, last = await asyncio.gather(*jobs, return_exceptions=True)
        assert (first, type(bad), last) == (["+a"], KeyError, ["+b"])

    assert batches_of(scenario)[0] == ["a", "bad", "b"]


def test_a_client_that_leaves_gives_up_its_place():
    async def scenario(batcher):
        leaving = asyncio.create_task(batcher.submit("+", [*"abcde"]))
        await asyncio.sleep(0)
        with pytest.raises(Overloaded):
            await batcher.submit("+", ["x"])
        leaving.cancel()
        await asyncio.wait([leaving])
        assert await batcher.submit("+", ["x"]) == ["+x"]

    assert batches_of(scenario, capacity=10, batch_length=1) in ([["x"]], [["a"], ["x"]])


@pytest.mark.parametrize("workers", [1, 3])
def test_no_answer_is_lost_or_swapped_while_clients_come_and_go(workers):
    rng = random.Random(0)

    async def client(batcher, name):
        for turn in range(20):
            kind, lines = rng.choice("+-"), [f"{name}.{turn}.{n}" for n in range(rng.randrange(9))]
            job = asyncio.create_task(batcher.submit(kind, lines))
            await asyncio.sleep(rng.random() / 1000)
            if rng.random() < 0.2:
                job.cancel()
            else:
                assert await job == [kind + line for line in lines]

    async def scenario(batcher):
        await asyncio.gather(*(client(batcher, name) for name in range(16)))

    batches = batches_of(scenario, workers=workers, batch_length=60)
    lines = [line for batch in batches for line in batch]
    assert len(set(lines)) == len(lines) > 500
