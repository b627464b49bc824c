"""From profiles and rows to tables, JSON, CSV, Markdown and plots."""
