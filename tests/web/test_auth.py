import pytest

from gazed.errors import GazedError
from gazed.web.auth import RequestAuthenticator, load_or_create_token

TOKEN = "t" * 32
VALID_PATH = f"/{TOKEN}/stream"
AUTHENTICATOR = RequestAuthenticator(TOKEN, allowed_origins=["https://kiosk.example"], allowed_hostnames=["Rig.local"])


@pytest.mark.parametrize("host", ["127.0.0.1:8460", "localhost:9", "[::1]:8460", "192.0.2.7", "rig.local:80"])
def test_authenticator_accepts_same_origin_request_for_ip_address_or_local_hostname(host):
    assert AUTHENTICATOR.get_rejection_reason(VALID_PATH, host, f"http://{host}", requires_origin=True) is None
    assert AUTHENTICATOR.get_rejection_reason(VALID_PATH, host, None, requires_origin=False) is None


@pytest.mark.parametrize("path", ["/", "/stream", "/tt/stream", f"/{TOKEN}x/", f"//{TOKEN}/", "/\udcffé/"])
def test_authenticator_rejects_path_without_token(path):
    assert "token" in AUTHENTICATOR.get_rejection_reason(path, "localhost", None, requires_origin=False)


@pytest.mark.parametrize("host", [None, "", "other.example", "localhost.other.example", "127.0.0.1.example", "[zz]"])
def test_authenticator_rejects_unknown_hostname(host):
    assert "Host" in AUTHENTICATOR.get_rejection_reason(VALID_PATH, host, f"http://{host}", requires_origin=True)


def test_authenticator_accepts_only_allowed_cross_origin_requests():
    def check_origin(origin, requires_origin=True):
        return AUTHENTICATOR.get_rejection_reason(VALID_PATH, "localhost:1", origin, requires_origin)

    assert check_origin("https://kiosk.example") is None
    for origin in (None, "", "null", "http://localhost:2", "http://kiosk.example", "https://kiosk.example.org"):
        assert "Origin" in check_origin(origin)
    assert "Origin" in check_origin("http://localhost:2", requires_origin=False)


def test_token_file_is_created_private_and_reloaded(tmp_path):
    path = tmp_path / "token"
    token = load_or_create_token(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text(f"\ufeff {token}\r\n")
    assert load_or_create_token(path) == token != RequestAuthenticator().token


def test_token_file_with_short_token_is_rejected(tmp_path):
    path = tmp_path / "token"
    path.write_text("1234")
    with pytest.raises(GazedError, match="22 to 200"):
        load_or_create_token(path)
