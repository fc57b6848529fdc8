"""Writes result files of each format with any number of rows, all of which pass."""

import csv
import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_ANSWER = "an answer " * 20


def _write_list(path: Path, opening: str, items: Iterable[Any], closing: str) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(opening)
        file.writelines(("," if number else "") + json.dumps(item) for number, item in enumerate(items))
        file.write(closing)


def _write_lines(path: Path, lines: Iterable[Any]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)


def _write_table(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        table.writerows(rows)


def _graded_csv(folder: Path, rows: int) -> None:
    cells = ([f"case {number}", f"question {number}", _ANSWER, "yes", 1.0] for number in range(rows))
    _write_table(folder / "rows.csv", ["id", "input", "output", "passed", "relevance"], cells)


def _graded_jsonl(folder: Path, rows: int) -> None:
    graded = {"output": _ANSWER, "passed": True, "scores": {"relevance": 1.0}}
    _write_lines(folder / "rows.jsonl", ({"input": f"question {number}", **graded} for number in range(rows)))


def _junit(folder: Path, rows: int) -> None:
    with (folder / "junit.xml").open("w", encoding="utf-8") as file:
        file.write(f'<testsuites><testsuite name="pytest" errors="0" failures="0" tests="{rows}">')
        for number in range(rows):
            values = {"input": f"question {number}", "output": _ANSWER, "relevance": "1"}
            properties = "".join(f'<property name="{name}" value="{value}"/>' for name, value in values.items())
            file.write(f'<testcase classname="test_agent" name="test_answer[{number}]">')
            file.write(f"<properties>{properties}</properties></testcase>")
        file.write("</testsuite></testsuites>")


def _pytest(folder: Path, rows: int) -> None:
    def notes() -> Iterable[dict[str, Any]]:
        yield {"pytestNote": "opened", "version": "9.2.0"}
        for number in range(rows):
            test = f"test_agent.py::test_answer[{number}]"
            yield {"pytestNote": "collected", "test": test, "occurrence": 1, "parameters": {"case": number}}
        yield {"pytestNote": "selected", "count": rows}
        for number in range(rows):
            test, execution = f"test_agent.py::test_answer[{number}]", f"{number:016x}"
            properties = [["input", f"question {number}"], ["output", _ANSWER], ["relevance", 1.0]]
            yield {"pytestNote": "started", "test": test, "occurrence": 1, "execution": execution, "markers": {}}
            yield {"pytestNote": "ended", "execution": execution, "problems": [], "properties": properties}
        yield {"pytestNote": "closed"}

    _write_lines(folder / "journal.jsonl", notes())


def _ragas(folder: Path, rows: int) -> None:
    header = ["user_input", "retrieved_contexts", "response", "reference", "faithfulness", "context_recall"]
    cells = ([f"question {number}", [f"context {number}"], _ANSWER, _ANSWER, 1.0, 1.0] for number in range(rows))
    _write_table(folder / "ragas.csv", header, cells)


def _pydantic_evals(folder: Path, rows: int) -> None:
    equal = {"name": "EqualsExpected", "value": True, "source": {"name": "EqualsExpected", "arguments": None}}
    graded = {"expected_output": _ANSWER, "output": _ANSWER, "scores": {}, "assertions": {"EqualsExpected": equal}}
    cases = (
        {"name": f"case {number}", "inputs": f"question {number}", "task_duration": 0.5, **graded}
        for number in range(rows)
    )
    _write_list(folder / "report.json", '{"name": "task", "cases": [', cases, '], "failures": []}')


def _google_adk(folder: Path, rows: int) -> None:
    metrics = [{"metric_name": "response_match_score", "threshold": 0.8, "score": 1.0, "eval_status": 1}]

    def case(number: int) -> dict[str, Any]:
        turn = {
            "user_content": {"parts": [{"text": f"question {number}"}]},
            "final_response": {"parts": [{"text": _ANSWER}]},
        }
        return {
            "eval_set_id": "set",
            "eval_id": f"case {number}",
            "final_eval_status": 1,
            "overall_eval_metric_results": metrics,
            "eval_metric_result_per_invocation": [
                {"actual_invocation": turn, "expected_invocation": turn, "eval_metric_results": metrics}
            ],
        }

    _write_list(folder / "set.evalset_result.json", '{"eval_case_results": [', map(case, range(rows)), "]}")


def _lm_eval(folder: Path, rows: int) -> None:
    """Writes one task with two filters, so that the samples file has two lines for each row."""
    filters = ("strict-match", "flexible-extract")
    task_hash = hashlib.sha256()

    def sample(name: str, number: int) -> dict[str, Any]:
        digest = hashlib.sha256(str(number).encode()).hexdigest()
        task_hash.update(digest.encode() * 3)
        return {
            "doc_id": number,
            "doc": {"question": f"What is {number} + 0?"},
            "target": str(number),
            "resps": [[str(number)]],
            "filtered_resps": [str(number)],
            "filter": name,
            "metrics": ["exact_match"],
            "exact_match": 1.0,
            **dict.fromkeys(("doc_hash", "prompt_hash", "target_hash"), digest),
        }

    _write_lines(folder / "samples_sums.jsonl", (sample(name, number) for name in filters for number in range(rows)))
    results = {
        "results": {"sums": {f"exact_match,{name}": 1.0 for name in filters}},
        "configs": {"sums": {"metric_list": [{"metric": "exact_match", "aggregation": "mean"}]}},
        "higher_is_better": {"sums": {"exact_match": True}},
        "n-samples": {"sums": {"original": rows, "effective": rows}},
        "task_hashes": {"sums": task_hash.hexdigest()},
    }
    _write_lines(folder / "results.json", [results])


def _swe_bench(folder: Path, rows: int) -> None:
    report = {
        "total_instances": rows,
        "completed_instances": rows,
        "resolved_instances": rows,
        "unresolved_instances": 0,
        "error_instances": 0,
        "resolved_ids": [f"acme__shop-{number}" for number in range(rows)],
        "unresolved_ids": [],
        "error_ids": [],
    }
    _write_lines(folder / "model.run.json", [report])


def _terminal_bench(folder: Path, rows: int) -> None:
    metadata = {"run_id": "run", "agent_name": "agent", "no_rebuild": False, "dataset_size": rows}
    _write_lines(folder / "run_metadata.json", [metadata])
    trials = (
        {
            "trial_name": f"task-{number}.1-of-1.run",
            "task_id": f"task-{number}",
            "instruction": f"Copy file {number}.",
            "is_resolved": True,
            "failure_mode": "unset",
            "parser_results": {"test_copy": "passed"},
        }
        for number in range(rows)
    )
    _write_list(folder / "results.json", '{"results": [', trials, '], "n_unresolved": 0}')


def _harbor(folder: Path, rows: int) -> None:
    """Writes the trials' files joined into one, since a run may not have a file for each."""
    _write_lines(folder / "result.json", [{"id": "job", "finished_at": "2026-01-01T00:00:00", "n_total_trials": rows}])
    trials = (
        {
            "task_name": f"task-{number}",
            "trial_name": f"task-{number}__a",
            "task_checksum": f"{number:064x}",
            "config": {"job_id": "job", "agent": {"name": "agent"}},
            "agent_info": {"name": "agent"},
            "agent_result": {"n_input_tokens": 120, "n_output_tokens": 30, "cost_usd": 0.002},
            "verifier_result": {"rewards": {"reward": 1.0}},
        }
        for number in range(rows)
    )
    _write_lines(folder / "trials.json", trials)


# Each fills an empty folder with the files of one run.
WRITERS: dict[str, Callable[[Path, int], None]] = {
    "CSV": _graded_csv,
    "JSONL": _graded_jsonl,
    "JUnit": _junit,
    "pytest": _pytest,
    "Ragas": _ragas,
    "pydantic-evals": _pydantic_evals,
    "Google ADK": _google_adk,
    "lm-eval": _lm_eval,
    "SWE-bench": _swe_bench,
    "terminal-bench": _terminal_bench,
    "Harbor": _harbor,
}
