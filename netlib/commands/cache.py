"""netlib cache: what is stored, and clearing it."""

from argparse import Namespace

from netlib.config.settings import cache_folder
from netlib.data.storage import remove, stored_entries
from netlib.runtime.terminal import Terminal, table


def run(options: Namespace) -> int:
    folder, terminal = cache_folder(options.cache_dir), Terminal()
    entries = stored_entries(folder)
    if options.action == "clear":
        removed = [entry for entry in entries if remove(entry)]
        if busy := len(entries) - len(removed):
            terminal.notice(f"Kept {busy} entries that a job is building.")
        terminal.say(f"Freed {_megabytes(sum(entry.size for entry in removed))} in {folder}")
        return 0
    if entries:
        rows = [(e.folder.parent.name, _megabytes(e.size), e.source) for e in entries]
        terminal.say(*table(("Kind", "Size", "Source"), rows))
    terminal.say(f"{_megabytes(sum(entry.size for entry in entries))} in {folder}")
    return 0


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
