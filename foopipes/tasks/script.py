"""The `script` task."""

import hashlib
import ipaddress
import re
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import urlsplit

from foopipes.api import (
    STANDARD_IMPORTS,
    ArgumentError,
    Code,
    Importer,
    Item,
    Mark,
    Outputs,
    RunContext,
    Setup,
    Task,
    compile_script,
    limits,
)

_FETCH_SECONDS = 30
_IMPORT = re.compile(r"(\w+(?:\.\w+)*)(?:\s+as\s+(\w+))?")

_fetched: dict[tuple[str, str | None], Code] = {}
"""By `src` and `sha256`, so that a reload does not depend on the server. Code that was refused is fetched again."""


class Script(Task, names="script", default="script"):
    """Runs the body of a Python function, with `obj` (a copy of the data), `metadata`, `config` and `run`.

    `return` gives one output, `yield` many, and None none. Fields can be read and assigned as `obj.name`.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - script: |
              obj.total = sum(line.price * line.count for line in obj.lines)
              return obj
        to: [log]
    ```
    """

    script: Code | None = None
    """The code, exactly as written: `${}` and `#{}` mean nothing in it."""
    file: Annotated[str | None, Mark.FIXED] = None
    """A file that holds the code, in place of `script`."""
    src: Annotated[str | None, Mark.FIXED] = None
    """An https or loopback URL of the code, in place of `script`. It is fetched once, at load."""
    sha256: Annotated[str | None, Mark.FIXED] = None
    """What the content of `src` or `file` must hash to, in hex."""
    imports: Annotated[str, Mark.FIXED] = ""
    """Modules to import beside json, re, math and datetime, with commas between them: `decimal, numpy as np`."""
    references: Annotated[str, Mark.FIXED] = ""
    """Folders to import from beside `modules`, with semicolons between them."""
    replace_imports: Annotated[bool, Mark.FIXED] = False
    """Import only what `imports` names."""
    replace_references: Annotated[bool, Mark.FIXED] = False
    """Leave `modules` out of the folders."""

    @property
    def one_output(self) -> bool:
        return not self._yields

    runs_code = True

    def prepare(self, setup: Setup) -> None:
        given = [name for name in ("script", "file", "src") if getattr(self, name)]
        if len(given) != 1:
            raise ArgumentError("a script needs exactly one of script, file and src", given[-1] if given else None)
        if self.script and self.sha256:
            raise ArgumentError("sha256 goes with src or file", "sha256")
        importer = self._importer(setup)
        imports = self._import(importer)
        try:
            code = self.script or _fetched.get((self.src or "", self.sha256)) or self._read(setup)
            self._run, self._yields = compile_script(code, imports, importer, setup)
        except ArgumentError as error:
            raise ArgumentError(str(error), error.argument or given[0]) from None
        if self.src:
            _fetched[self.src, self.sha256] = code

    def run(self, item: Item, run: RunContext) -> Outputs:
        return self._run(item, run)

    def _importer(self, setup: Setup) -> Importer:
        folders = [] if self.replace_references else [setup.folder / "modules"]
        for name in _entries(self.references, ";"):
            folders.append(setup.folder / name.replace("\\", "/"))
            if not folders[-1].is_dir():
                raise ArgumentError(f"there is no folder {name!r} to import from", "references")
        return Importer(setup.folder, folders, setup.watch)

    def _import(self, importer: Importer) -> dict[str, Any]:
        modules = {} if self.replace_imports else dict(STANDARD_IMPORTS)
        for entry in _entries(self.imports, ","):
            if not (match := _IMPORT.fullmatch(entry)):
                raise ArgumentError(f"{entry!r} is not a module's name; put commas between names", "imports")
            name, alias = match.groups()
            try:
                module, top = importer.load(name), name.partition(".")[0]
                modules[alias or top] = module if alias else importer.load(top)
            except ArgumentError as error:
                raise ArgumentError(str(error), "imports") from None
        return modules

    def _read(self, setup: Setup) -> Code:
        try:
            if self.file:
                setup.watch(path := setup.folder / self.file.replace("\\", "/"))
                with path.open("rb") as file:
                    name, content = str(path), file.read(limits.MAX_CONFIG_BYTES + 1)
            else:
                name, content = str(self.src).partition("?")[0], _fetch(str(self.src))
            if len(content) > limits.MAX_CONFIG_BYTES:
                raise ValueError(f"it is larger than the limit of {limits.MAX_CONFIG_BYTES // limits.MIB} MiB")
            text = content.decode("utf-8-sig")
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot read the script: {error}") from None
        if self.sha256 and (digest := hashlib.sha256(content).hexdigest()) != self.sha256.lower():
            raise ArgumentError(f"the sha256 of {name} is {digest}, which is not the one given", "sha256")
        return Code(text, name, 1)


def _entries(written: str, separator: str) -> list[str]:
    return [entry.strip() for entry in written.split(separator) if entry.strip()]


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _trusted(url: str) -> str:
    scheme = urlsplit(url).scheme
    if scheme == "https" or (scheme == "http" and _is_loopback(url)):
        return url
    raise ValueError(f"code is fetched only over https or from loopback, not from {url.partition('?')[0]}")


def _fetch(url: str) -> bytes:
    import http.client
    import urllib.request

    class CheckedRedirects(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *request: Any) -> Any:
            _trusted(request[-1])
            return super().redirect_request(*request)

    proxies = urllib.request.ProxyHandler({} if _is_loopback(url) else None)
    try:
        with urllib.request.build_opener(proxies, CheckedRedirects).open(_trusted(url), None, _FETCH_SECONDS) as answer:
            content: bytes = answer.read(limits.MAX_CONFIG_BYTES + 1)
            if answer.length and len(content) <= limits.MAX_CONFIG_BYTES:
                raise OSError("the answer was cut short")
            return content
    except http.client.HTTPException as error:
        raise OSError(repr(error)) from None
