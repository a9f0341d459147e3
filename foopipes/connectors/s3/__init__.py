"""The `s3` service."""

import posixpath
import re
from pathlib import Path
from typing import Annotated

from foopipes.api import ArgumentError, FileServer, Host, Mark, RemoteFiles, TaskError, optional_path, require_extra


class S3(RemoteFiles, names="s3"):
    """A bucket in Amazon S3 or a server like it, as a file service and a store. See [files elsewhere](remote-files.md).

    ```yaml
    services:
      lake: { type: s3, bucket: shop-exports, path: orders, region: eu-north-1 }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ file: "#{id}.json", service: lake }]
    ```
    """

    bucket: str
    """Its name. It must exist."""
    path: str = ""
    """The folder in it that names start from."""
    endpoint: str | None = None
    """The URL of a server other than Amazon's."""
    region: str | None = None
    """Default: `AWS_REGION`, or else `us-east-1`."""
    access_key: str | None = None
    """Default: the `AWS_*` variables, or else the role of the pod, the task or the instance."""
    secret_key: Annotated[str | None, Mark.SECRET] = None
    """Goes with `accessKey`."""
    session_token: Annotated[str | None, Mark.SECRET] = None
    """For temporary keys."""
    ca_certs: str | None = None
    """A PEM file with more certificate authorities to trust."""

    def prepare(self, folder: Path) -> None:
        if not re.fullmatch(r"[\w.-]+", self.bucket, re.ASCII):
            raise ArgumentError(
                "the bucket is only its name, with no s3:// and no folder; `path` has the folder", "bucket"
            )
        if self.endpoint is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.endpoint):
            raise ArgumentError("the endpoint must be http://host:port or https://host", "endpoint")
        # An empty variable must not have it turn to whatever credentials the machine has.
        if (self.access_key, self.secret_key) != (None, None) and not (self.access_key and self.secret_key):
            raise ArgumentError("accessKey and secretKey go together, and neither may be empty", "access_key")
        self._ca_file = optional_path(folder, self.ca_certs)
        if not self.in_test:
            require_extra("s3", "bucket")
            if self._ca_file and not self._ca_file.is_file():
                raise ArgumentError(f"there is no file {self.ca_certs}", "ca_certs")

    @property
    def origin(self) -> str:
        return f"s3://{self.bucket}"

    def path_of(self, name: str) -> str:
        key = posixpath.normpath(posixpath.join(self.path.replace("\\", "/"), name).lstrip("/"))
        if key.partition("/")[0] == "..":
            raise TaskError(f"{name} is outside the bucket")
        return "" if key == "." else key

    def client(self, host: Host) -> FileServer:
        from foopipes.connectors.s3.server import Bucket

        settings = {
            "endpoint": self.endpoint and self.endpoint.rstrip("/"),
            "region": self.region,
            "access_key_id": self.access_key,
            "secret_access_key": self.secret_key,
            "session_token": self.session_token,
        }
        return Bucket(self.bucket, self.path_of(""), {k: v for k, v in settings.items() if v}, self._ca_file)
