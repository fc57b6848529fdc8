"""An installer gets the user's index settings, and none of evalledger's tokens."""

from evalledger_host.runners.installer import Installer


def test_an_installer_gets_none_of_our_tokens(tmp_path, monkeypatch):
    for name in ("EVALLEDGER_GITLAB_TOKEN", "EVALLEDGER_TOKEN", "EVALLEDGER_HOST_KEY", "UV_INDEX_OWN_PASSWORD"):
        monkeypatch.setenv(name, "a secret")
    printed = Installer(tmp_path, print).run(["env"], tmp_path).stdout
    assert [line for line in printed.splitlines() if "a secret" in line] == ["UV_INDEX_OWN_PASSWORD=a secret"]
