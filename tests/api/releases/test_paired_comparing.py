"""Mean scores, costs and latencies against a baseline's, and two variants of one run, through the command line."""

import json
from pathlib import Path

import pytest

from evalledger_kernel.rows import key_of_name
from tests.support.grading_driver import assertion, plan
from tests.support.releases import imported, is_sound, matrix, policy, refusal

MODELS = {"small": "++-+", "small-tuned": "+++-", "Large": "++++"}


def measured(cli, clarity, cost, *options):
    """Imports 40 cases whose score, cost and latency vary about these figures."""
    file, *planned = matrix({"model": "+" * 40})
    rows = [json.loads(line) for line in Path(file).read_text().splitlines()]
    for number, row in enumerate(rows):
        spread = (number * round(cost * 10)) % 7
        row["namedScores"] = {"clarity": clarity + spread / 1_000}
        row |= {"cost": cost + spread / 100, "latencyMs": round(cost * 100) + spread}
        row["response"] |= {"cost": row["cost"], "cached": False}
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return cli("import", file, *planned, *options)


@pytest.mark.slow
def test_a_mean_a_cost_and_a_latency_are_held_to_the_promoted_baseline(cli):
    mean = {"meanNonInferior": {"score": "clarity", "margin": 0.1}}
    gate = ["--gate", policy(mean, {"costRatio": {"max": 1.2}}, {"latencyRatio": {"max": 1.2}})]
    first = measured(cli, 0.8, 1, *gate)
    assert (first.codes, cli("promote", "latest").exit) == (["baseline_missing"], 0)
    assert measured(cli, 0.79, 0.9, *gate).exit == 0
    worse = measured(cli, 0.5, 2, *gate)
    assert (worse.exit, worse.codes) == (1, ["mean_inferior", "ratio_above_max", "ratio_above_max"])
    found = cli("compare", first.data["runId"], "latest").data
    change = found["meanChanges"][key_of_name("clarity")]
    for estimate, expected in ((change, -0.3), (found["costRatio"], 1.97), (found["latencyRatio"], 1.97)):
        low, high = map(float, estimate["interval95"])
        assert low < float(estimate["estimate"]) == pytest.approx(expected, abs=0.01)
        assert (float(estimate["estimate"]) < high, estimate["pairs"], estimate["unknown"]) == (True, 40, 0)
    shown = cli.text("compare", first.data["runId"], "latest").out
    assert "mean clarity  -0.3 over 40 pairs (95%: " in shown
    assert "cost ratio  1.97 times over 40 pairs (95%: " in shown
    assert is_sound(cli, worse.data["runId"])


def test_an_evaluators_mean_is_held_to_the_baselines(grading_driver):
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    gate = policy({"meanNonInferior": {"score": "polite", "margin": 0.2}})
    options = ["--plan", grading_driver.file(plan("polite")), "--gate", gate]
    first = grading_driver.answers(*["please"] * 5, options=options).data["runId"]
    worse = grading_driver.answers(*["no"] * 5, options=[*options, "--baseline", first])
    assert worse.codes == ["mean_inferior"]
    assert grading_driver.cli("compare", first, "latest").data["meanChanges"]["polite"]["estimate"] == "-1"


def test_the_second_variant_is_judged_against_the_first(either):
    either("import", *matrix(MODELS))
    better = either("compare", "latest", "--variants", "tuned", "large")
    assert (better.exit, [(one["change"], one["label"]) for one in better.data["cases"]]) == (0, [("improved", "c3")])
    assert [(better.data[role]["passed"], better.data[role]["cases"]) for role in ("baseline", "candidate")] == [
        (3, 4),
        (4, 4),
    ]
    keys = [better.data[role]["variant"] for role in ("candidate", "baseline")]
    worse = either.text("compare", "latest", "--variants", keys[0], keys[1][7:13], "--markdown", "report.md")
    assert worse.exit == 1
    for text in (worse.out, Path("report.md").read_text()):
        assert all(word in text for word in ("regressed", "c3", "Large", "tuned"))


def test_a_whole_label_names_its_variant_though_it_is_part_of_another(cli):
    cli("import", *matrix({"mini": "+-", "gpt-mini": "++"}))
    label = cli("compare", "latest", "--variants", "gpt", "gpt").error["message"].split("`")[1]
    assert cli("compare", "latest", "--variants", label, "gpt").data["counts"]["improved"] == 1


def test_a_refusal_lists_the_variants(cli):
    cli("import", *matrix(MODELS))
    for names, code in (("huge large", "unknown_variant"), ("small large", "ambiguous_variant")):
        answer = cli("compare", "latest", "--variants", *names.split())
        assert (refusal(answer), "small-tuned" in answer.error["message"]) == ((2, code), True)
    assert refusal(cli("compare", "latest", "--variants", "large", "LARGE")) == (2, "same_variant")
    assert refusal(cli("compare", "latest")) == (2, "usage")
    assert refusal(cli("compare", "latest", "latest", "--variants", "tuned", "large")) == (2, "usage")
    imported(cli, "++")
    assert refusal(cli("compare", "latest", "--variants", "a", "b")) == (2, "too_few_variants")


def test_a_missing_row_may_be_either_variants(cli):
    file, option, planned = matrix(MODELS)
    cli("import", file, option, planned + 1)
    answer = cli("compare", "latest", "--variants", "tuned", "large")
    assert (answer.exit, "baseline_incomplete" in answer.codes) == (3, True)


def test_a_caller_who_may_not_read_labels_cannot_match_them(remote, team, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    keys = [one["variant"] for one in remote("import", *matrix(MODELS)).data["variants"]]
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("viewer"))
    refused = remote("compare", "latest", "--variants", "tuned", "large")
    assert (refusal(refused), "small" in refused.error["message"]) == ((2, "unknown_variant"), False)
    answer = remote("compare", "latest", "--variants", *keys[1:])
    assert (answer.exit, answer.data["candidate"]["variantLabel"]) == (0, None)


def test_the_variants_of_a_bundle_are_compared(cli):
    cli("import", *matrix(MODELS))
    cli("export", "latest", "--out", "bundle")
    cli("trust", "export", "--out", "trust.json")
    answer = cli("compare", "./bundle", "--trust", "trust.json", "--variants", "large", "tuned")
    assert (answer.exit, [one["label"] for one in answer.data["cases"]]) == (1, ["c3"])
