import json
import textwrap
from functools import partial

import pytest

from tests.support.file_servers import SERVERS, shared_file_server


class Far:
    """A project whose service `far` is an empty folder on a real server."""

    def __init__(self, project, server):
        self.project, self.server, self.place = project, server, server.new_place()
        self.put, self.get, self.names = (partial(each, self.place) for each in (server.put, server.get, server.names))

    def text(self, pipelines, services="", *, linked=False, **arguments):
        far = json.dumps(self.server.arguments(self.place, linked=linked) | arguments)
        return f"services: {{ {services}{', ' * bool(services)}far: {far} }}\npipelines:\n{textwrap.dedent(pipelines)}"

    def config(self, *arguments, **options):
        self.project.config(self.text(*arguments, **options))


@pytest.fixture(params=SERVERS)
def far(request, project):
    yield Far(project, server := shared_file_server(request.param))
    server.link.mend()
