import asyncio

import pytest

from agent_otel import conversation, tool, turn

from support.agents import call, flagged, outcomes


def run(*steps):
    """A step is a reply, or a call as (tool, arguments, result)."""
    with conversation("c"):
        for step in steps:
            with turn() as handle:
                if isinstance(step, tuple):
                    call(step[0], arguments=step[1], result=step[2])
                else:
                    handle.set_reply(step)


SEARCH = ("search", {"q": "a"}, "nothing")


def test_the_third_identical_call_is_a_loop_and_breaking_out_clears_it(captured):
    run(SEARCH, SEARCH, SEARCH, SEARCH, ("search", {"q": "b"}, "found"), "Here it is.")
    assert flagged(captured, "loop") == [2, 3]
    assert outcomes(captured) == [(2, 3, "quiet")]


@pytest.mark.parametrize(
    "steps",
    [
        [("attach", {"file": name}, True) for name in "abc"],
        [step for n in range(4) for step in [("edit", {"n": n}, "ok"), ("build", {}, f"{n} warnings")]],
        [step for n in range(4) for step in [("edit_file", {"n": n}, "ok"), ("build", {}, "passed")]],
        [("write", {"text": "x" * 2_000_000 + str(n) + "x" * 2_000_001}, "ok") for n in range(3)],
        [("write", {"text": "x" * 20_000 + str(n) + "x" * 20_000}, "ok") for n in range(3)],
        [("tail", {}, [*range(1000), n]) for n in range(3)],
        [step for n in range(4) for step in [("add", {"n": n}, "ok"), "Done. Is there anything else?"]],
        [step for n in range(4) for step in ["Next speaker: researcher", f"Finding number {n}"]],
        ["OK"] * 4,
        [None] * 4,
        [["billing", "refund"]] * 4,
        [("job", {}, {"rows": [{"a": 1, "b": 2}] * 300, "progress": n}) for n in range(4)],
        [{"label": "positive", "confident": True}] * 4,
        [SEARCH, SEARCH, *[("read", {"n": n}, "ok") for n in range(20)], SEARCH],
    ],
)
def test_no_loop(captured, steps):
    run(*steps)
    assert captured.events == []


def test_a_polling_tool_may_repeat_and_fail_alike(captured):
    poll = tool(lambda result: result, polling=True)
    with conversation("c"):
        for result in ["running"] * 5 + ["Error: busy"] * 5:
            with turn():
                poll(result)
    assert flagged(captured, "loop") == flagged(captured, "retry_loop") == []


@pytest.mark.parametrize("verb", ["read", "set"])
@pytest.mark.parametrize("period", [2, 3, 4, 5])
def test_a_cycle(captured, period, verb):
    run(*[(f"{verb}_{n}", {}, "same") for n in range(period)] * 3)
    assert flagged(captured, "loop") == list(range(2 * period, 3 * period))
    assert "cycle" in captured.events[0].reason


def test_repeats_with_text_between(captured):
    run(SEARCH, "Let me look again.", SEARCH, "One more try, then.", SEARCH)
    assert flagged(captured, "loop") == [4]


def test_the_order_and_style_of_arguments_do_not_matter(captured):
    search = tool(lambda q, filters: "nothing")
    with conversation("c"), turn():
        search("a", {"x": 1, "y": 2})
        search(filters={"y": 2, "x": 1}, q="a")
        search("a", filters={"x": 1, "y": 2})
    assert flagged(captured, "loop") == [0]


def test_the_same_reply(captured):
    run(*["I cannot help with that."] * 3)
    assert flagged(captured, "loop") == [2]


def test_two_replies_in_turn(captured):
    run(*["Over to billing.", "Over to triage."] * 3)
    assert flagged(captured, "loop") == [4, 5]


def test_a_streamed_reply_is_the_same_however_it_is_cut(captured):
    text = "word " * 1000

    @turn
    def stream(size):
        yield from (text[start : start + size] for start in range(0, len(text), size))

    with conversation("c"):
        for size in (7, 100, 3000):
            list(stream(size))
    assert flagged(captured, "loop") == [2]


def test_conversations_do_not_share_history(captured):
    for name in "abc":
        with turn(conversation=name):
            call("search", arguments={})
    assert captured.events == []


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (["no city {}"] * 4, [2, 3]),
        (["request 1a9f took 3.1 s", "request 77b0 took 2 s", "request 5 took 9 s"], [2]),
        (["HTTP 400", "HTTP 429", "HTTP 503"], []),
        (["no city {}", "rate limited", "server gone"], []),
        (["no city {}", "no city {}", False, "no city {}"], []),
    ],
)  # fmt: skip
def test_a_retry_loop_despite_varied_arguments(captured, messages, expected):
    with conversation("c"):
        for message, city in zip(messages, ["Pari", "Pariss", "Parys", "Paaris"], strict=False):
            with turn():
                call("weather", arguments={"city": city}, fails=message and message.format(city))
    assert flagged(captured, "retry_loop") == expected


def test_calls_that_fail_side_by_side_are_no_retry_loop(captured):
    @tool
    def fetch(n):
        yield
        raise TimeoutError

    with conversation("c"), turn():
        running = [fetch(n) for n in range(3)]
        for each in running:
            next(each)
        for each in running:
            with pytest.raises(TimeoutError):
                next(each)
    assert captured.turns[0].signals == ("tool_error",)


def test_a_lookup_in_every_turn_beside_new_work_is_a_habit(captured):
    with conversation("c"):
        for _ in range(6):
            with turn():
                call("get_profile", arguments={})
                call("search")
    assert captured.events == []


def test_a_loop_inside_one_turn_is_found_despite_new_work(captured):
    with conversation("c"), turn():
        call("search")
        for _ in range(3):
            call("get_profile", arguments={})
    assert flagged(captured, "loop") == [0]


def test_a_shell_may_build_after_each_edit(captured):
    shell = tool(lambda command: "ok", key=lambda command: command.split()[0])
    with conversation("c"):
        for command in (command for n in range(4) for command in (f"sed {n}", "make")):
            with turn():
                shell(command)
    assert captured.events == []


@pytest.mark.parametrize(("messages", "loops"), [("abcd", 0), ("aaaa", 2)])
def test_a_nested_checker_may_pass_different_things_in_the_same_words(captured, messages, loops):
    check = turn(lambda message: "No policy violations found.")
    with conversation("c"):
        for message in messages:
            with turn():
                check(message)
    assert len(flagged(captured, "loop")) == loops


@pytest.mark.parametrize("step", [lambda: "The answer is 42.", lambda: call("get_diff", arguments={})])
async def test_turns_side_by_side_repeat_only_earlier_rounds(captured, step):
    @turn
    async def solve():
        await asyncio.sleep(0)
        return step()

    with conversation("c"):
        for _ in range(3):
            await asyncio.gather(*[solve() for _ in range(4)])
    assert flagged(captured, "loop") == [8, 9, 10, 11]


@pytest.mark.parametrize(("names", "expected"), [("abc", []), ("aaa", [2])])
def test_methods_of_different_objects_are_different_calls(captured, names, expected):
    class Host:
        def __init__(self, name, request):
            self.name, self.request = name, request

        @tool
        def ping(self):
            return "up"

    with conversation("c"):
        for request, name in enumerate(names):
            with turn():
                Host(name, request).ping()
    assert flagged(captured, "loop") == expected
