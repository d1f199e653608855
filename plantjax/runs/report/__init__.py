"""Writes report.html, a self-contained page about a finished run. Start at `page.write`."""
