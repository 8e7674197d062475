"""KubeDL's flags and variables stand in for our settings, and never outrank them."""

import secrets

import pytest

from persist.db.engines import parse_url
from persist.errors import PersistError
from persist.settings.core import DatabaseSettings, OriginSettings
from persist.settings.kubedl import KubedlZoneSettings
from persist.settings.sources import Sources
from persist.settings.storage import SinkSettings
from tests.maintenance.world import persist


def test_region_ranks_below_the_flag_the_variable_and_the_file(monkeypatch, tmp_path):
    monkeypatch.setenv("REGION", "CN_Hangzhou")
    (config := tmp_path / "config.yaml").write_text("region: from-file")
    assert Sources({}).load(OriginSettings).region == "cn-hangzhou"
    assert Sources({}, config).load(OriginSettings).region == "from-file"


@pytest.mark.parametrize("flag", ["meta_storage", "object_storage"])
def test_the_mysql_variables_count_only_when_asked_for(monkeypatch, flag):
    password = f"{secrets.token_hex(4)}@:/?#% "
    for name, value in {"HOST": "::1", "USER": "user-1", "PASSWORD": password}.items():
        monkeypatch.setenv(f"MYSQL_{name}", value)
    url = parse_url(Sources({flag: "mysql"}).load(DatabaseSettings).url)
    assert (url.host, url.port, url.database, url.username, url.password) == ("::1", 3306, "kubedl", "user-1", password)
    assert Sources({}).load(DatabaseSettings).db is None
    assert Sources({flag: "mysql", "db": "sqlite:///ours"}).load(DatabaseSettings).url == "sqlite:///ours"

    monkeypatch.setenv("MYSQL_PORT", "tcp://mysql:3306")
    with pytest.raises(PersistError, match="MYSQL_PORT is not a number"):
        Sources({flag: "mysql"}).load(DatabaseSettings)


def test_event_storage_adds_the_sls_sink():
    assert Sources({"event_storage": "aliyun-sls"}).load(SinkSettings).sinks == ("sql", "archive", "sls")
    assert Sources({"event_storage": "aliyun-sls", "sinks": ["sql"]}).load(SinkSettings).sinks == ("sql",)


@pytest.mark.parametrize("command", ["run", "work"])
def test_the_long_running_commands_take_kubedls_flags(monkeypatch, capsys, command):
    code, _, said = persist(monkeypatch, capsys, command, "--meta-storage", "mysql", "--event-storage", "other")
    assert (code, said) == (1, "Error: Wrong value for --event-storage: it should be 'aliyun-sls'.\n")


@pytest.mark.parametrize("name", ["Mars/Olympus", "Asia", "../x", "+25:00"])
def test_a_wrong_zone_is_named(name):
    with pytest.raises(PersistError, match="Wrong value for --kubedl-timezone: name a time zone"):
        Sources({"kubedl_timezone": name}).load(KubedlZoneSettings)
