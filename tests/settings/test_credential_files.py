"""Every token and CA file is read alike, whichever flag names it."""

import pytest

from persist.errors import PersistError
from persist.runtime.credentials import client_tls, read_token, read_tokens


@pytest.mark.parametrize("saved", [b"abc", b"abc\n", b"\xef\xbb\xbfabc\r\n", b"\n  Bearer abc \n\n"])
def test_a_token_is_the_same_however_its_file_was_saved(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    assert read_token(tmp_path / "token", "--flag") == "abc"


@pytest.mark.parametrize(
    ("saved", "cause"), [(b" \n", "no token"), ("abc".encode("utf-16"), "as UTF-8"), (b"abc\ndef\n", "one token")]
)
def test_a_file_that_is_no_token_gets_its_cause_and_its_flag(tmp_path, saved, cause):
    (tmp_path / "token").write_bytes(saved)
    with pytest.raises(PersistError, match=f"{cause}.*--flag") as refusal:
        read_token(tmp_path / "token", "--flag")
    assert "abc" not in str(refusal.value)


def test_the_audit_webhook_may_have_several(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfold\r\nnew\r\n")
    assert read_tokens(tmp_path / "token", "--flag") == ["old", "new"]


def test_a_ca_file_that_is_missing_or_no_pem_says_which(tmp_path):
    with pytest.raises(PersistError, match=r"No such file.*--flag"):
        client_tls(tmp_path / "ca", "--flag")
    (tmp_path / "ca").write_text("words")
    with pytest.raises(PersistError, match=r"not the unencrypted PEM.*--flag"):
        client_tls(tmp_path / "ca", "--flag")
