"""Statistics, plots, the HTML report and videos."""
