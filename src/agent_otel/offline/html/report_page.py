"""A report as one HTML page."""

from agent_otel.offline import summaries
from agent_otel.offline.html import render
from agent_otel.offline.html.charts import Chart
from agent_otel.offline.report import BANDS, Report, band_of

MAX_CHARTS = 8


def page(report: Report, title: str | None) -> str:
    series = summaries.series_of(report)
    return render(
        "offline/html/report.html.j2",
        title=title or summaries.title_of(report),
        report=report,
        rate=report._rate(),
        rtd=report._rtd_summary(),
        settings=report._stability,
        agents=report._by_agent,
        tools=[tool for tool in report._by_tool if tool.episodes],
        worst=report._worst,
        charts=[Chart(one, report._stability) for one in series[:MAX_CHARTS]],
        uncharted=series[MAX_CHARTS:],
        bands=BANDS,
        band_of=band_of,
        say=summaries,
    )
