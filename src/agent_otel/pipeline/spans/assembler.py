"""Groups model and tool spans into turns.

A model span opens a turn. The tool spans that follow are its calls. The next model span of the
same run closes it, and so does the end of the run, unless that may be a pause.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count

from agent_otel.engine.conversations import MAIN_LANE
from agent_otel.engine.turns import DEFAULT_AGENT, ToolCall, Turn
from agent_otel.pipeline.spans import frameworks, numbered
from agent_otel.pipeline.spans.calls import Calls, Traced, as_calls, with_inner
from agent_otel.pipeline.spans.drafts import Assembled, Draft
from agent_otel.pipeline.spans.facts import Fact, Kind, Response
from agent_otel.pipeline.spans.lineage import Lineage, lineage_of
from agent_otel.pipeline.spans.open_drafts import OpenDrafts
from agent_otel.tracing.attributes import SCOPE_NAME
from agent_otel.tracing.scopes import ConversationRef

MAX_TRACES = 10_000
MAX_WAITING_SPANS = 256
"""For each trace: how many of its running spans may have tool spans waiting on them."""
MAX_EARLY_CALLS = 16
IDLE_SECONDS = 1800.0


@dataclass(slots=True)
class _Trace:
    conversation: ConversationRef
    """That of its spans that name none."""
    active: float = 0.0
    has_models: bool = False
    recent: deque[Draft] = field(default_factory=lambda: deque(maxlen=4))
    inside: dict[Hashable, Calls] = field(default_factory=dict)
    """Tool spans that have no turn yet, by the run, tool span or turn span that holds them."""
    lineages: dict[Hashable, Lineage] = field(default_factory=dict)
    """Those of the runs among them."""
    lanes: dict[str, Hashable] = field(default_factory=dict)
    """The tool span that holds each nested agent's lane."""
    around_agents: set[Hashable] = field(default_factory=set)


class Assembler:
    """Takes spans in the order of their ends. Not thread-safe, and is handed the time.

    `deliver` gets each turn, and `stray` each call that belongs to none, with its agent.
    """

    def __init__(
        self, deliver: Callable[[Assembled], None], stray: Callable[[str, ToolCall], None] | None = None
    ) -> None:
        self._deliver, self._stray = deliver, stray
        self._traces: OrderedDict[Hashable, _Trace] = OrderedDict()
        self._open = OpenDrafts(deliver)

    def __contains__(self, trace: Hashable) -> bool:
        return trace in self._traces

    def add(self, span: Fact, ancestors: list[Fact], now: float) -> None:
        trace = self._traces.get(span.trace)
        if trace is None and span.kind in (Kind.OTHER, Kind.FRAME):
            return
        trace = trace or self._start(span.trace)
        trace.active = self._open.now = now
        self._traces.move_to_end(span.trace)
        if span.kind not in (Kind.OTHER, Kind.FRAME):
            lineage = lineage_of(span, ancestors)
            if span.kind is Kind.TURN:
                self._add_turn(trace, span, lineage)
            elif span.execution is not None:
                self._add_tool(trace, Traced(span, span.execution), lineage)
            elif span.kind is Kind.TOOL:  # an echo, and so is what it holds
                trace.inside.pop(span.id, None)
            elif lineage.turn is None and span.response is not None:
                self._add_model(trace, span, span.response, lineage)
            elif lineage.turn is None:
                self._end_agent(trace, span, ancestors)
        self._end_run(trace, span)
        if span.parent is None or (span.kind is Kind.OTHER and not ancestors):
            self._end_root(span.trace)

    def expects_calls(self, trace: Hashable, conversation: ConversationRef | None) -> bool:
        return bool(self._open.of_trace(trace) or (conversation and self._open.parked(conversation.key)))

    def close_conversation(self, key: Hashable) -> None:
        for draft in self._open.parked(key):
            self._open.close(draft)

    def close_waiting(self, is_running: Callable[[Hashable, Hashable], object]) -> None:
        """A paused call, should it ever run, goes to the turn that follows. A loop in mid-step is spared."""
        for draft in self._open.all_parked():
            runs = draft.lineage.runs
            if not (is_running(draft.trace, runs[-1]) if runs else draft.awaits_tools):
                self._open.close(draft)

    def expire(self, now: float) -> None:
        self._open.expire(now)
        while self._traces and next(iter(self._traces.values())).active <= now - IDLE_SECONDS:
            self._forget_oldest()

    def close_all(self) -> None:
        self.expire(float("inf"))

    def _start(self, key: Hashable) -> _Trace:
        if len(self._traces) >= MAX_TRACES:
            self._forget_oldest()
        trace = self._traces[key] = _Trace(ConversationRef(("trace", key), None))
        return trace

    def _forget_oldest(self) -> None:
        key, trace = self._traces.popitem(last=False)
        for draft in self._open.of_trace(key):
            self._open.close(draft)
        for run in list(trace.lineages):
            self._infer_turns(trace, run)

    def _add_turn(self, trace: _Trace, span: Fact, lineage: Lineage) -> None:
        assert span.numbering is not None and span.response is not None
        numbering, calls = span.numbering, trace.inside.pop(span.id, None) or Calls()
        trace.has_models = True
        conversation = lineage.conversation
        if conversation is None:
            key = ("sequence", numbering.sequence) if numbering.sequence else ("trace", span.trace)
            conversation = ConversationRef(key, None)
        turn = Turn(
            span.agent or lineage.agent or span.service or DEFAULT_AGENT,
            conversation.id,
            numbered.calls_of(numbering, as_calls(calls.pair(())[0])),
            span.response.reply,
            span.error,
            flags=numbering.flags,
            turn_index=numbering.turn_index,
            started=span.started,
            ended=span.ended,
            input_tokens=span.response.input_tokens,
            output_tokens=span.response.output_tokens,
            workflow=span.workflow,
            caller=None if lineage.turn is None else lineage.turn.agent,
        )
        self._deliver(Assembled(turn, conversation, numbering.sequence, span))

    def _add_model(self, trace: _Trace, span: Fact, response: Response, lineage: Lineage) -> None:
        trace.has_models = True
        for twin in reversed(trace.recent):
            if twin.is_reported_by(span, response, lineage):
                self._merge(trace, twin, span, response, lineage)
                return
        if lineage.tool is not None and lineage.agent == lineage.tool.tool and not lineage.in_agent:
            if not response.asks_for_tools and lineage.level not in trace.lanes.values():
                return  # the tool's own work
        answered = self._open.answered_by(response, lineage.conversation)
        if answered is not None and lineage.conversation is None and not lineage.runs:
            lineage = lineage._replace(conversation=answered.conversation)
        draft = self._draft(trace, span, response, lineage)
        if trace.lineages.pop(lineage.run, None):
            draft.take_early_calls(trace.inside.pop(lineage.run))
        for earlier in self._open.followed_by(draft, answered):
            draft.take_calls_from(earlier)
            self._open.close(earlier, response.results, draft.agent)
        trace.recent.append(draft)
        self._open.add(draft)

    def _merge(self, trace: _Trace, twin: Draft, span: Fact, response: Response, lineage: Lineage) -> None:
        if twin.done:
            return
        self._open.remove(twin)
        twin.merge(span, response, lineage)
        if twin.lineage is lineage:
            placed = self._draft(trace, span, response, lineage)
            twin.conversation, twin.agent, twin.lane = placed.conversation, placed.agent, placed.lane
            # Only now is it known which run the response belongs to, and so which turn it follows.
            for earlier in self._open.followed_by(twin, None):
                self._open.close(earlier, twin.response.results, twin.agent)
        self._open.add(twin)

    def _draft(self, trace: _Trace, span: Fact, response: Response, lineage: Lineage) -> Draft:
        agent = lineage.agent or span.service or DEFAULT_AGENT
        lane = MAIN_LANE if lineage.tool is None else _claim_lane(trace, agent, lineage.tool.id)
        draft = Draft(
            span, response, lineage, lineage.conversation or trace.conversation, lane, agent, span.trace
        )
        draft.error = None if span.kind is Kind.TOOL else span.error
        draft.parked = not lineage.runs
        return draft

    def _add_tool(self, trace: _Trace, traced: Traced, lineage: Lineage) -> None:
        span = traced.span
        if trace.lanes:
            trace.lanes = {lane: holder for lane, holder in trace.lanes.items() if holder != span.id}
        inner = trace.inside.pop(span.id, None)
        for each in with_inner(traced, inner.traced) if inner else [traced]:
            if lineage.turn is not None:
                self._hold(trace, lineage.turn.id, each)
            else:
                self._place(trace, each, lineage)

    def _place(self, trace: _Trace, traced: Traced, lineage: Lineage) -> None:
        span = traced.span
        draft = self._open.owner_of(traced, lineage)
        if draft is not None and not (draft.parked and draft.lineage.runs and lineage.runs):
            draft.calls.add(traced)
        elif draft is not None:
            frameworks.note_resumed(span)
            self._open.move(draft, span.trace, lineage)
            draft.calls.add(traced)
            trace.has_models, trace.conversation = True, draft.conversation
        elif lineage.tool is not None and not lineage.in_agent:
            self._hold(trace, lineage.tool.id, traced)
        elif lineage.runs and (lineage.in_agent or span.scope != SCOPE_NAME):
            trace.lineages[lineage.run] = lineage
            if len(self._hold(trace, lineage.run, traced).traced) > MAX_EARLY_CALLS:
                self._infer_turns(trace, lineage.run, keep_last=True)
        elif lineage.conversation is not None and span.scope != SCOPE_NAME:
            lone = self._draft(trace, span, Response(), lineage)
            lone.calls.add(traced)
            self._deliver(lone.finish())
        elif self._stray is not None:
            for call in as_calls([(traced, None)]):
                self._stray(lineage.agent or span.service or DEFAULT_AGENT, call)

    def _hold(self, trace: _Trace, holder: Hashable, traced: Traced) -> Calls:
        if holder not in trace.inside and len(trace.inside) >= MAX_WAITING_SPANS:
            oldest = next(iter(trace.inside))
            self._infer_turns(trace, oldest)
            trace.inside.pop(oldest, None)
        calls = trace.inside.setdefault(holder, Calls())
        calls.add(traced)
        return calls

    def _infer_turns(self, trace: _Trace, run: Hashable, *, keep_last: bool = False) -> None:
        """Where the model is not traced, each batch of overlapping calls stands for one response."""
        if (lineage := trace.lineages.pop(run, None)) is None:
            return
        batches = list(_batches(trace.inside.pop(run).traced))
        if keep_last:
            trace.lineages[run], trace.inside[run] = lineage, Calls()
            trace.inside[run].traced = batches.pop()
        for batch in batches:
            draft = self._draft(trace, batch[0].span, Response(), lineage)
            draft.calls.traced = batch
            self._deliver(draft.finish())

    def _end_agent(self, trace: _Trace, span: Fact, ancestors: list[Fact]) -> None:
        """Where the model is not traced, the end of a run stands for its answer."""
        early, lineage = trace.inside.get(span.id), lineage_of(span, [span, *ancestors])
        around = [above for above in ancestors if above.kind in (Kind.AGENT, Kind.TOOL)][:1]
        around = [above for above in around if above.kind is Kind.AGENT]
        stopped = span.interrupted or (early and (early.traced[-1].call.paused or span.error is not None))
        self._infer_turns(trace, span.id)
        wraps_agents = span.holds_turns or span.id in trace.around_agents
        trace.around_agents.discard(span.id)
        if len(trace.around_agents) < MAX_WAITING_SPANS:
            trace.around_agents.update(run.id for run in around)
        if span.framework not in frameworks.ALWAYS_TRACE_THE_MODEL and not trace.has_models:
            if not stopped and not wraps_agents:
                answer = self._draft(trace, span, Response(), lineage).finish()
                self._deliver(answer._replace(turn=answer.turn._replace(started=span.ended)))

    def _end_run(self, trace: _Trace, span: Fact) -> None:
        self._infer_turns(trace, span.id)
        drafts = [d for d in self._open.of_trace(span.trace) if d.lineage.run == span.id and not d.parked]
        if drafts and span.kind is Kind.AGENT and span.error is not None and not drafts[-1].failed:
            drafts[-1].error = span.error
        for draft in drafts:
            if draft.may_resume:
                self._open.park(draft)
            else:
                self._open.close(draft)

    def _end_root(self, trace: Hashable) -> None:
        """A bare response waits beyond its trace only if a later one could be tied to it."""
        for draft in self._open.of_trace(trace):
            tied = draft.lineage.conversation is not None or any(r.id for r in draft.response.requests)
            if not draft.lineage.runs and not (tied and (draft.awaits_tools or draft.may_have_asked)):
                self._open.close(draft)


def _claim_lane(trace: _Trace, agent: str, holder: Hashable) -> str:
    """A nested agent returns to its lane each time. Copies that run side by side get one each."""
    held = (lane for lane, owner in trace.lanes.items() if owner == holder and lane.startswith(f"/{agent}#"))
    free = (lane for number in count(1) if (lane := f"/{agent}#{number}") not in trace.lanes)
    lane = next(held, None) or next(free)
    if len(trace.lanes) < MAX_WAITING_SPANS:
        trace.lanes[lane] = holder
    return lane


def _batches(calls: list[Traced]) -> Iterator[list[Traced]]:
    batch: list[Traced] = []
    ended = 0.0
    for traced in sorted(calls, key=lambda traced: traced.span.started):
        if batch and traced.span.started >= ended:
            yield batch
            batch = []
        batch.append(traced)
        ended = max(ended, traced.span.ended)
    yield batch
