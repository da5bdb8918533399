import asyncio
from concurrent.futures import Future

import pytest

from agent_otel import conversation, testing, turn
from agent_otel.detectors import Contradiction

from support.agents import call, flagged


def act(*calls, **settings):
    with conversation("c"):
        for number, (name, arguments) in enumerate(calls):
            with turn():
                call(name, arguments=arguments, result=number + 1, **settings)


def there_and_back(first, second):
    return first, second, first


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            ("set_status", {"ticket_id": 1, "status": "open"}),
            ("set_status", {"ticket_id": 1, "status": "shut"}),
        ),
        (("updateSeat", {"bookingId": 1, "seat": "1A"}), ("updateSeat", {"bookingId": 1, "seat": "9F"})),
        (("add_to_cart", {"sku": 1, "count": 2}), ("remove_from_cart", {"sku": 1})),
        (("approve_refund", {"order": 1}), ("deny_refund", {"order": 1})),
        (("edit", {"path": "a", "old": "x", "new": "y"}), ("edit", {"path": "a", "old": "y", "new": "x"})),
        (("choose_plan", {"plan": "basic"}), ("choose_plan", {"plan": "pro"})),
    ],
)
def test_a_decision_flipped_and_flipped_back(captured, first, second):
    act(*there_and_back(first, second))
    assert flagged(captured, "contradiction") == [2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            ("set_status", {"ticket_id": 1, "status": "open"}),
            ("set_status", {"ticket_id": 2, "status": "shut"}),
        ),
        (
            ("set_status", {"ticket_id": 1, "status": "open"}),
            ("set_status", {"ticket_id": 2, "status": "open"}),
        ),
        (("add_to_cart", {"sku": 1}), ("remove_from_cart", {"sku": 2})),
        (("add_to_cart", {"sku": 1, "count": 1}), ("add_to_cart", {"sku": 1, "count": 2})),
        (("read_page", {"doc_id": 1, "page": 1}), ("read_page", {"doc_id": 1, "page": 2})),
        (("add_comment", {"id": 7}), ("remove_label", {"id": 7})),
        (("switch_tab", {"tab": 1}), ("switch_tab", {"tab": 2})),
        (("run_tests", {"path": "a"}), ("edit_file", {"path": "a"})),
    ],
)
def test_no_contradiction(captured, first, second):
    act(*there_and_back(first, second))
    assert captured.events == []


def test_a_declared_target_serves_a_tool_with_no_known_verb(captured):
    act(*there_and_back(("heating", {"room": 1, "c": 18}), ("heating", {"room": 1, "c": 24})), target="room")
    assert flagged(captured, "contradiction") == [2]


def test_other_work_in_between_is_a_reason_to_go_back(captured):
    act(("start_server", {}), ("stop_server", {}), ("edit_file", {"path": "a"}), ("start_server", {}))
    assert captured.events == []


def test_only_a_recent_decision_counts(captured):
    act(
        ("enable", {"id": 1}),
        ("disable", {"id": 1}),
        *[("read", {"n": n}) for n in range(10)],
        ("enable", {"id": 1}),
    )
    assert captured.events == []


def say(*texts):
    with conversation("c"):
        for text in texts:
            turn(lambda text=text: text)()


def test_a_judge_reads_the_replies():
    def judge(earlier, reply):
        return reply.replace(" not", "") in earlier and "It now says\nthe opposite."

    with testing.capture(detectors=[Contradiction(judge=judge)]) as captured:
        say("It is covered.", "Let me see.", "It is not covered.")
    assert flagged(captured, "contradiction") == [2]
    assert captured.events[0].reason == "It now says the opposite."


def test_a_slow_judge_answers_on_a_later_turn():
    answers = []

    def judge(earlier, reply):
        answers.append(Future())
        return answers[-1]

    with testing.capture(detectors=[Contradiction(judge=judge)]) as captured:
        say("Yes.", "No.", "Well.")
        answers[0].set_result(True)
        say("So.", "Then.")
    assert flagged(captured, "contradiction") == [3]


APPROVE, DENY = ("approve", {"order_id": 1}), ("deny", {"order_id": 1})


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("inputs", "agents", "actions", "diverges"),
    [
        ("qq", "aa", [APPROVE, DENY], True),
        ("qq", "aa", [("book", {"flight": "A"}), ("book", {"flight": "B"})], True),
        ("qq", "aa", [APPROVE, APPROVE], False),
        ("qq", "aa", [("approve", {"reason": "Fair."}), ("approve", {"reason": "Just."})], False),
        ("qq", "aa", [("search", {"q": "A"}), ("browse", {"q": "B"})], False),
        ("qr", "aa", [APPROVE, DENY], False),
        ("qq", "ab", [APPROVE, DENY], False),
    ],
)
async def test_parallel_branches(captured, nested, inputs, agents, actions, diverges):
    async def branch(question, agent, action):
        @turn(agent=agent)
        async def decide(question):
            await asyncio.sleep(0)
            call(action[0], arguments=action[1])

        await decide(question)

    async def fan_out():
        await asyncio.gather(*map(branch, inputs, agents, actions))

    with conversation("c"):
        await (turn(fan_out) if nested else fan_out)()
    assert flagged(captured, "divergence") == ([1] if diverges else [])


def test_one_turn_after_another_is_no_divergence(captured):
    actions = iter([APPROVE, DENY])
    decide = turn(lambda question: call(next(actions)[0], arguments={"order_id": 1}))
    with conversation("c"):
        decide("q"), decide("q")
    assert captured.events == []
