"""report.html and comparison.html."""
