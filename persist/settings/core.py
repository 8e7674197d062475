"""Where the data comes from and where it is kept, and what every long-running process has."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr

from persist.model.origin import NAME_PATTERN, fit_name
from persist.settings.base import ExpandedPath, Settings, Words


def valid_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(f"use up to 100 lower-case letters, digits, dots and dashes, such as {fit_name(name)}")
    return name


Name = Annotated[str, AfterValidator(valid_name)]


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "kube-persist"


class DataDirSettings(Settings):
    data_dir: ExpandedPath = Field(
        default_factory=default_data_dir,
        description="Home of the embedded bus, database and archive. Default: ~/.local/share/kube-persist.",
    )

    @property
    def token_file(self) -> Path:
        """Of `--auth local`."""
        return self.data_dir / "token"


class OriginSettings(Settings):
    region: Name = Field("default", description="The region that this cluster's history belongs to.")
    cluster: Name | None = Field(
        None, description="The cluster's name, unique across regions. Default: the kubeconfig context's name."
    )


class DatabaseSettings(DataDirSettings):
    db: SecretStr | None = Field(
        None, description="Database URL: postgresql://, mysql:// or sqlite:///. Default: SQLite in the data folder."
    )

    @property
    def url(self) -> str:
        return self.db.get_secret_value() if self.db else f"sqlite:///{self.data_dir / 'persist.db'}"


class GrantSettings(Settings):
    grant_worker: Words = Field((), description="Database users who get to read and write the history, as workers do.")
    grant_server: Words = Field((), description="Database users who get to read it, as the server and queries do.")
    grant_reader: Words = Field((), description="Database users who get to read only its views, as Grafana does.")


class KubeSettings(Settings):
    kubeconfig: str | None = Field(
        None,
        description="Kubeconfig file, or several joined as in KUBECONFIG. "
        "Default: KUBECONFIG, then ~/.kube/config, then the pod's service account.",
    )
    context: str | None = Field(None, description="The kubeconfig context to use. Default: the current one.")


DEFAULT_LISTEN = "127.0.0.1:8080"


def split_address(address: str) -> tuple[str, int]:
    """An empty host means every interface."""
    match = re.fullmatch(r"(?:([\w.-]*)|\[([0-9a-fA-F:.]+)\]):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"write HOST:PORT, such as {DEFAULT_LISTEN}")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def _valid_address(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_valid_address)]


class ProcessSettings(Settings):
    listen: Address | None = Field(
        None, description=f"HOST:PORT to serve on. Default: {DEFAULT_LISTEN}, or a free port if that one is taken."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least that is logged.")
    log_format: Literal["text", "json"] = Field("text", description="How log lines are written: text or json.")
