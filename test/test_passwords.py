"""No part of a store's password may be shown, however it is typed."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core import passwords
from vpr_ros.core.errors import ConfigError


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_password_is_taken_out_of_an_address_and_kept(password):
    encoded = quote(password, safe="@/:")
    assert passwords.hide("postgresql+psycopg://me:x?k=9@db/a") == "postgresql://me@db/a"
    for address, rest in (
        (f"postgresql://me:{encoded}@db:5432/maps", "postgresql://me@db:5432/maps"),
        (f"postgres://db:1/?user=a@b&password={encoded}", "postgres://db:1/?user=a@b"),
        (f"postgres://db/a?PASSWORD={encoded}&sslmode=allow", "postgres://db/a?sslmode=allow"),
    ):
        for before, after in (("", ""), ("--map=", ""), ('store:="', '"')):
            assert passwords.hide(before + address + after) == before + rest + after
            assert passwords.secrets_of(rest) == {"password": password}


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"/?&=@:#,", "QQ", "77"]), min_size=1, max_size=8).map("".join))
def test_a_password_that_is_typed_as_it_is_never_shows(password):
    address = passwords.hide(f"postgresql://me:{password}@db:5432/maps?sslmode=require")
    assert address == "postgresql://me@db:5432/maps?sslmode=require"
    assert passwords.secrets_of(address) == {"password": password}

    for typed in (f"db:5432/maps?password={password}", f"me@db/maps?Password={password}&port=1"):
        shown = passwords.hide(f"postgresql://{typed}")
        assert "QQ" not in shown
        assert "77" not in shown
        assert passwords.hide(shown) == shown


@pytest.mark.parametrize(
    "rest",
    [
        "127.0.0.1:1/maps?password=one&secret",
        "127.0.0.1:1/maps?password=one&secret=two",
        "127.0.0.1:1/maps?pwd=secret",
        "127.0.0.1:1/maps?sslmode=allow?password=secret",
        "127.0.0.1:1/maps&password=secret",
        "me:secret/maps",
    ],
)
def test_an_address_that_cannot_be_read_is_refused_and_not_repeated(rest, tmp_path, capsys):
    assert main(["map", "info", f"postgresql://{rest}"]) == 2
    with pytest.raises(ConfigError, match="percent-encode") as refusal:
        LoopDetector(map_path=tmp_path / "map", store=f"postgresql://{rest}")
    shown = capsys.readouterr().err
    assert "percent-encode" in shown
    assert "secret" not in shown + str(refusal.value)


@pytest.mark.parametrize("scheme", ["postgresql:/", "postgress://", "postgresql//"])
def test_a_mistyped_scheme_shows_no_password(scheme, capsys):
    assert main(["map", "info", f"{scheme}me:secret@127.0.0.1:1/maps"]) == 2
    assert "secret" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://",
        "postgresql:///maps?host=/var/run/postgresql",
        "postgresql://%2Fvar%2Frun/maps",
        "postgresql://a.b@[::1]:5433,db-2.example/my maps?target_session_attrs=any",
        "postgresql://me@db?options=-c%20work_mem%3D1GB&sslrootcert=/etc/ca.pem&connect_timeout=9",
    ],
)
def test_libpqs_forms_stay_as_they_are(address):
    assert passwords.hide(address) == address


def test_every_option_of_libpq_is_known():
    from psycopg.pq import Conninfo

    for option in Conninfo.get_defaults():
        passwords.check_readable(passwords.hide(f"postgresql://db?{option.keyword.decode()}=1"))


def test_text_that_is_no_address_keeps_the_word_password():
    assert passwords.hide("desk, password=on the wall") == "desk, password=on the wall"
