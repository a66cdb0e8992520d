"""Pictures and pages, drawn from results that are already computed."""

lazy from unperturb.report.page import write_report

__all__ = ["write_report"]
