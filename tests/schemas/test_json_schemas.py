import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from evalledger_api.public.app import document
from evalledger_schemas.generate import schemas
from tests.support.paths import EXAMPLE, FIXTURES, REPOSITORY
from tests.support.streams import payload_of

FOLDER = REPOSITORY / "schemas" / "json"
RELEASED = FIXTURES / "format-1"


def validator(name):
    schema = json.loads((FOLDER / f"{name}.schema.json").read_bytes())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_committed_schemas_are_current():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == schemas() | {"openapi.json": document()}, (
        "run `make schemas`"
    )


@pytest.mark.parametrize(("name", "file"), [("workflow", "evalledger.yaml"), ("policy", "gate.yaml")])
def test_the_example_meets_its_schema_and_a_misspelt_key_does_not(name, file):
    document = yaml.safe_load((EXAMPLE / file).read_bytes())
    validator(name).validate(document)
    assert not validator(name).is_valid(document | {"nmae": "x"})


@pytest.mark.parametrize("rules", [[], [{}], [{"cost": {"maxUsd": 1}, "passRate": {"min": 1}}]])
def test_the_policy_schema_wants_exactly_one_rule_in_each_item(rules):
    assert not validator("policy").is_valid({"rules": rules})


def test_real_documents_meet_their_schemas():
    trust = json.loads((RELEASED / "trust.json").read_bytes())
    events = validator("event")
    for line in [*(RELEASED / "bundle" / "events.jsonl").read_bytes().splitlines(), *trust["keys"]]:
        events.validate(payload := payload_of(line))
        assert not events.is_valid(payload | {"data": payload["data"] | {"label": "T01"}})
    validator("trust").validate(trust)
    validator("manifest").validate(json.loads((RELEASED / "bundle" / "manifest.json").read_bytes()))
    validator("workflow-version").validate(json.loads((RELEASED / "bundle" / "workflow.json").read_bytes()))
