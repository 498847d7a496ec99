"""Append-only files that recorders write and exporters read. See docs/architecture.md."""
