"""What is taken for a credential, and what is not."""

import base64
import hashlib
import json

import pytest

from evalledger_kernel.credentials import MASK, credential_kind_in, mask_credentials, secrets_in
from tests.support.fake_credentials import EVERY_KIND, FAKE_CREDENTIALS, KEY, leaked, noise


@pytest.mark.parametrize("name", FAKE_CREDENTIALS)
@pytest.mark.parametrize("around", ["{}", "line\n{}\nline", "\x1b[31m{}\x1b[0m", "cl\xe9\u2192{}.", "/tmp/old_{}"])
def test_each_kind_is_masked_in_text_and_in_json_of_any_depth(name, around):
    text = around.format(FAKE_CREDENTIALS[name][0])
    once = mask_credentials(text)
    assert (leaked(once), once.count(MASK), mask_credentials(once)) == ([], 1, once)
    assert json.loads(mask_credentials(json.dumps(text))) == once
    assert json.loads(json.loads(mask_credentials(json.dumps(json.dumps(text))))) == once


@pytest.mark.parametrize(
    "form",
    [
        "git+https://{}@github.com/team/private",
        "https://{}:x-oauth-basic@github.com/team/private",
        "AZURE_OPENAI_KEY={}",
        "SERVICE_TOKEN: {}",
        "agent --api-key {}",
        '["agent", "--api-key",\n "{}"]',
        "curl -u admin:{} https://service.internal",
        f"api_key={hashlib.md5(b'id').hexdigest()}.{{}}",
        "postgres://app:{}@db.example.com,bob@example.com",
    ],
)
def test_a_value_with_no_prefix_is_known_by_where_it_stands(form):
    once = mask_credentials(form.format(secret := noise("plain", 32)))
    assert (secret[:8] in once, secret[-8:] in once, once.count(MASK), mask_credentials(once)) == (
        False,
        False,
        1,
        once,
    )


@pytest.mark.parametrize("delimiter", ",;|")
def test_a_mask_never_takes_a_delimiter(delimiter):
    once = mask_credentials(f"redis://app:tr0ub{delimiter}4dor@db")
    assert (once, mask_credentials(once)) == (f"redis://app:{MASK}{delimiter}{MASK}@db", once)
    assert list(secrets_in({"env": {"CACHE": f"redis://app:{delimiter.join('abc')}@db"}}))


def test_json_escapes_hide_nothing():
    spelt = "".join(f"\\u{ord(letter):04x}" for letter in EVERY_KIND.replace("\n", " "))
    assert json.loads(mask_credentials(f'"{spelt}"')) == mask_credentials(EVERY_KIND)
    assert json.loads(mask_credentials(json.dumps(EVERY_KIND).replace("/", "\\/"))) == mask_credentials(EVERY_KIND)


def test_a_key_inside_what_only_seemed_a_password_is_found():
    assert mask_credentials(f"http://host:8080?k={KEY}&to=a@b") == f"http://host:8080?k={MASK}&to=a@b"


@pytest.mark.parametrize(
    "text",
    [
        "pip install sk-learn-tutorial-for-beginners-2024",
        f"task-{noise('id')} risk-{noise('id')} chatcmpl-{noise('id')} call_{noise('id')}",
        "hf_hub_download_with_retries(hf_AutoModelForCausalLM_v2), npm_config_registry_timeout_ms",
        f"sha256:{hashlib.sha256(b'').hexdigest()} 123e4567-e89b-12d3-a456-426614174000",
        "sk-xxxxxxxxxxxxxxxxxxxxxxxx sk-your-api-key-goes-here sk-no-key-required sk-...",
        "AK" + "IAIOSFODNN7EXAMPLE",
        "postgres://user:password@localhost/db redis://:${REDIS_PASSWORD}@cache amqp://guest:guest@mq",
        "http://localhost:3000,alice@example.com ssh://git@github.com/a/b https://a.org:443/@b",
        "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE, or Bearer authentication-scheme",
        "api_key=os.environ['OPENAI_API_KEY']; apiKey: getApiKeyForGpt4Model(); password = hashed_password_from_db",
        f'"nextPageToken": "{noise("page")}", "max_tokens": 4096',
        "http://localhost:PORT,yes,no,bob@mail.org",
        f"GPG_KEY={hashlib.sha1(b'').hexdigest().upper()} EOS_TOKEN=end_of_the_conversation_marker",
        "docker run -u application:application https://continuous-integration-bot@github.com/a/b",
        "postgres://app:secret@localhost/db or dotenv://:key_1234@dotenvx.com/vault",
        "A key starts with -----BEGIN PRIVATE" + " KEY----- and goes on in Base64.",
    ],
)
def test_ordinary_text_ids_and_placeholders_are_left_alone(text):
    assert credential_kind_in(text) is None


def test_encoded_data_that_spells_a_prefix_by_chance_is_left_alone():
    blob = base64.urlsafe_b64encode(hashlib.shake_256(b"blob").digest(300)).decode()
    assert credential_kind_in(f"{blob}-sk-{blob}") is None


@pytest.mark.parametrize(
    ("command", "is_secret"),
    [
        (["agent", "--api-key", "abc123"], True),
        (["agent", "--db-password=hunter2"], True),
        (["sh", "-c", "agent --password 'hunter2' --fast"], True),
        (["agent", "--token", noise("token", 24)], True),
        (["agent", "postgres://user:pass@db/app"], True),
        (["agent", "postgres://user:secret@db/app"], True),
        (["agent", f"https://{noise('git')}@github.com/a/b"], True),
        (["sh", "-c", "agent postgres://user:${PASS}@db/app"], False),
        (["agent", "Server=db;Password=hunter2;"], True),
        (["sh", "-c", 'agent --api-key "$OPENAI_API_KEY"'], False),
        (["agent", "--api-key", "EMPTY", "--no-password", "input.txt"], False),
        (["agent", "--sort-key", "customer_reference_number", "--max-tokens", "4096"], False),
    ],
)
def test_a_command_is_read_for_secrets_by_name(command, is_secret):
    assert bool(list(secrets_in({"command": command}))) == is_secret
