"""report.html: one self-contained page on what a run learned."""

from netlib.report.page import write_report

__all__ = ["write_report"]
