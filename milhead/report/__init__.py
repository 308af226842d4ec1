"""One offline HTML page about a model: how well it tags, where it errs, and how it trained."""

from milhead.report.writing import write_report

__all__ = ["write_report"]
