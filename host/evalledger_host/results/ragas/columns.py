"""Tells a Ragas table from other tables, and finds which of its columns are metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.native import malformed
from evalledger_host.results.common.table import TableRecord, normalised_name, table_records
from evalledger_host.results.saved_answers.grade_cells import is_blank, may_hold_scores, number_in
from evalledger_schemas.errors import BadInputError

_FROM_ONE_TO_FIVE = (
    "domain_specific_rubrics", "instance_rubrics", "instance_specific_rubrics", "labelled_rubrics_score",
    "reference_free_rubrics_score", "rubrics_score_with_reference", "rubrics_score_without_reference",
)  # fmt: skip
_LESS_IS_BETTER = (
    "harmfulness", "maliciousness", "noise_sensitivity", "noise_sensitivity_irrelevant", "noise_sensitivity_relevant",
)  # fmt: skip
# Any script may call a column one of these, so they do not show that a table is Ragas's.
_COMMON_NAMES = (
    "answer_accuracy", "bleu_score", "chrf_score", "exact_match", "rouge_score", "semantic_similarity",
    "harmfulness", "maliciousness",
)  # fmt: skip
_OWN_NAMES = (
    "agent_goal_accuracy", "answer_correctness", "answer_relevancy", "answer_similarity", "context_entity_recall",
    "context_precision", "context_precision_with_reference", "context_precision_without_reference", "context_recall",
    "context_relevance", "context_relevancy", "context_utilization", "data_compare_score", "factual_correctness",
    "faithful_rate", "faithfulness", "faithfulness_with_hhem", "id_based_context_precision", "id_based_context_recall",
    "llm_context_precision_with_reference", "llm_context_precision_without_reference",
    "llm_sql_equivalence_with_reference", "multi_modal_faithfulness", "multi_modal_relevance",
    "non_llm_context_precision_with_reference", "non_llm_context_recall", "non_llm_string_similarity", "nv_accuracy",
    "nv_context_relevance", "nv_response_groundedness", "quoted_spans_alignment", "relevance_rate",
    "response_groundedness", "sql_semantic_equivalence", "string_present", "summary_score", "tool_call_accuracy",
    "tool_call_f1", "topic_adherence",
)  # fmt: skip
_METRICS = {normalised_name(name): name for name in (*_FROM_ONE_TO_FIVE, *_LESS_IS_BETTER, *_COMMON_NAMES, *_OWN_NAMES)}

# The names below are normalised. These say what is right, and so are part of a case. What was retrieved is not.
REFERENCE_COLUMNS = ("referencecontexts", "referencecontextids", "referencetoolcalls", "referencetopics", "rubrics")
_INPUTS = {"userinput", "question"}
# These hold what was asked, retrieved and answered, and so are no tags.
CONTENT_COLUMNS = {
    *_INPUTS, *REFERENCE_COLUMNS, "response", "answer", "multiresponses", "reference", "groundtruth", "groundtruths",
    "retrievedcontexts", "retrievedcontextids", "contexts",
}  # fmt: skip
_SAMPLE_COLUMNS = {
    *CONTENT_COLUMNS, "personaname", "querystyle", "querylength", "synthesizername", "evolutiontype", "episodedone",
}  # fmt: skip
# What pandas and `table_records` call a data frame's index.
INDEX_COLUMNS = ("column1", "unnamed0", "index")
_NOTE_ENDINGS = ("note", "notes", "comment", "comments", "reason", "reasoning", "explanation")
_VERDICT_WORDS = ("pass", "passed", "fail", "failed")


def _built_in_name(column: str) -> str | None:
    """Returns Ragas's own name for a column's metric, without a mode such as `(mode=f1)`."""
    return _METRICS.get(normalised_name(column.partition("(")[0]))


def _is_ragas_header(names: Collection[str]) -> bool:
    words = set(map(normalised_name, names))
    metrics = {metric for name in names if (metric := _built_in_name(name))}
    known = {*_SAMPLE_COLUMNS, *INDEX_COLUMNS, ""}
    others = [name for name in names if normalised_name(name) not in known and not _built_in_name(name)]
    if "input" in words:
        return False
    if "userinput" in words:
        # With only metrics of the user's own, a table is Ragas's if it has nothing but those and a sample's columns.
        has_contexts = not words.isdisjoint(("retrievedcontexts", *REFERENCE_COLUMNS))
        return bool(metrics) or (has_contexts and bool(others) and all(map(may_hold_scores, others)))
    if "question" in words:
        return bool(metrics.difference(_COMMON_NAMES)) and ("contexts" in words or "passed" not in words)
    # A metric that only compares the response with the reference needs no input.
    return bool(metrics) and {"response", "reference"} <= words and not others


def _records(file: HashedFile) -> Iterator[TableRecord]:
    """Yields the rows. Those of a CSV file have every column of its header, even if they stop short of it."""
    header: list[str] = []

    def count_known_columns(names: Sequence[str]) -> int:
        if not _is_ragas_header(names):
            return 0
        if not header:
            header.extend(filter(None, names))
        return len(names)

    for where, record in table_records(file.path, file.name, count_known_columns):
        yield where, dict.fromkeys(header) | record


def is_ragas_table(file: HashedFile) -> bool:
    """Says whether the first row has the columns of a Ragas sample and of one of its metrics."""
    with suppress(BadInputError):
        for _, record in _records(file):
            return _is_ragas_header(record)
    return False


@dataclass(frozen=True)
class Metric:
    """A column of grades. One that `has_verdicts` says pass or fail, and needs no pass mark."""

    name: str
    has_verdicts: bool
    is_less_better: bool
    is_from_zero_to_one: bool


@dataclass
class _Cells:
    """The kinds of cell that one column has."""

    has_a_number: bool = False
    has_a_verdict: bool = False
    has_text: bool = False
    exceeds_one: bool = False

    def add(self, cell: Any) -> None:
        if (number := number_in(cell)) is not None:
            self.has_a_number = True
            self.exceeds_one |= round(float(number), 3) > 1  # A cosine may come out a hair over 1.
        elif isinstance(cell, str) and cell.casefold() in _VERDICT_WORDS:
            self.has_a_verdict = True
        elif not is_blank(cell):
            self.has_text = True


def _metric(column: str, cells: _Cells) -> Metric | None:
    """Returns a column's metric. A metric of the user's own that failed on every row is an empty column, and counts."""
    built_in = _built_in_name(column)
    word = normalised_name(column)
    if not built_in and (word in _SAMPLE_COLUMNS or not may_hold_scores(column)):
        return None
    if not built_in and not cells.has_a_number and (cells.has_text or word.endswith(_NOTE_ENDINGS)):
        return None
    return Metric(
        name=built_in + "".join(column.partition("(")[1:]).casefold() if built_in else column,
        has_verdicts=cells.has_a_verdict and not cells.has_a_number,
        is_less_better=built_in in _LESS_IS_BETTER,
        is_from_zero_to_one=built_in not in _FROM_ONE_TO_FIVE and not cells.exceeds_one,
    )


def survey(file: HashedFile) -> tuple[list[Metric], dict[str, str]]:
    """Returns a table's metrics, and the column of each field that has none of the usual names of saved answers."""
    columns: defaultdict[str, _Cells] = defaultdict(_Cells)
    for where, record in _records(file):
        for column, cell in record.items():
            if isinstance(cell, dict | list) and _built_in_name(column):
                raise malformed(
                    where, 'the table is saved column by column; save it with `to_json(path, orient="records")`'
                )
            columns[column].add(cell)
    by_word = {normalised_name(column): column for column in columns}
    fields = {}
    if _INPUTS.isdisjoint(by_word):
        fields["input"] = by_word["reference"]
    if "groundtruths" in by_word and "groundtruth" not in by_word:
        fields["expected_output"] = by_word["groundtruths"]
    return [metric for column, cells in columns.items() if (metric := _metric(column, cells))], fields
