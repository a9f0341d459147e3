"""The config that the kept folders and schemas were written with."""

from pathlib import Path

CONFIG = Path(__file__).with_name("foopipes.yml").read_text()


def on_postgres(url):
    return CONFIG.replace("services:\n", f"services:\n  queue: {{ type: postgres, url: '{url}', group: stored }}\n")
