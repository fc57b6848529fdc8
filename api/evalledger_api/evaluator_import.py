"""Saves the evaluators of files, for the command line and the console, and gives each refusal its line."""

from collections.abc import Iterator, Sequence

from evalledger_kernel.grading.evaluator_checks import own_problems, team_problems
from evalledger_kernel.grading.written import WrittenEvaluator
from evalledger_schemas.errors import BadInputError, FileProblem, NotAuthorisedError, ProblemsError
from evalledger_schemas.grading import SavedEvaluators
from evalledger_schemas.operations.public import Api


def _problems(api: Api, written: Sequence[WrittenEvaluator]) -> Iterator[FileProblem]:
    try:
        settings = api.grading.settings()
        reports = {report.name: report for report in api.grading.reports().reports}
    except NotAuthorisedError:  # Saving evaluators and reading the settings are separate permissions.
        settings, reports = None, {}
    first_with_id: dict[str, WrittenEvaluator] = {}
    for one in written:
        evaluator = one.evaluator
        if first := first_with_id.get(evaluator.id):
            earlier = first.problem_at(("id",), "")
            yield one.problem_at(("id",), f"the id `{evaluator.id}` is also given at {earlier.file}:{earlier.line}")
        first_with_id.setdefault(evaluator.id, one)
        found = list(own_problems(evaluator))
        if settings and not found:
            found += team_problems(evaluator.criteria, settings, reports)
        for problem in found:
            yield one.problem_at(problem.place, f"evaluator `{evaluator.id}`: {problem.message}")


def save_written(api: Api, written: Sequence[WrittenEvaluator]) -> SavedEvaluators:
    """Saves all of the evaluators, or none.

    The ledger refuses them for their first problem, and knows no files. Its checks are then made again here, so that
    the error lists every problem with its line.
    """
    try:
        return api.evaluators.save([one.evaluator for one in written])
    except BadInputError as refusal:
        if problems := list(_problems(api, written)):
            raise ProblemsError(refusal.code, problems) from None
        raise
