"""Finds runs, grading passes and decisions among the bundles that a command was given."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TypeVar

from evalledger._backend.bundles.bundled_run import BundledRun, OwnRun
from evalledger._verify.bundle import OpenBundle
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import DecisionView, PassView

Found = TypeVar("Found")


def not_in_bundle(message: str) -> BadInputError:
    """Returns the error for something that only a ledger can say."""
    return BadInputError("not_in_bundle", message)


def _by_prefix(noun: str, reference: str, by_id: Mapping[str, Found]) -> Found:
    found = [one for name, one in by_id.items() if reference and name.startswith(reference.lower())]
    if not found:
        raise BadInputError(f"{noun}_not_found", f"the bundle has no {noun} that matches {reference!r}")
    if len(found) > 1:
        raise BadInputError(f"{noun}_ambiguous", f"several ids start with {reference!r}; give more of the id")
    return found[0]


class BundleSet:
    """Verified bundles, each with its own run and the baselines that its decisions were against.

    A baseline whose own bundle is among them is read from that. `references` has what a command calls each run.
    """

    def __init__(self, bundles: Sequence[OpenBundle], references: Mapping[str, str], resources: ExitStack) -> None:
        self.references = references
        self.own: dict[str, OwnRun] = {}
        for bundle in bundles:
            run = OwnRun(bundle, resources)
            first = self.own.setdefault(run.run, run)
            if first.facts != run.facts:
                raise BadInputError(
                    "usage", f"{first.bundle.path} and {bundle.path} are two records of run {run.run}; give one of them"
                )
        self._baselines: dict[str, BundledRun] = {}

    @property
    def _holders(self) -> dict[str, OwnRun]:
        """The run whose bundle holds each baseline, by the baseline's id."""
        made = (
            (one, run) for run in reversed(self.own.values()) for one in run.decision_views if one.status == "completed"
        )
        return {decision.baseline: run for decision, run in made if decision.baseline}

    def id_of_baseline(self, reference: str) -> str:
        """Returns the id of the run that an id or a prefix names, when it is given beside a bundle."""
        try:
            return _by_prefix("run", reference, {run: run for run in (*self.own, *self._holders)})
        except BadInputError:
            raise not_in_bundle(
                f"run {reference} is not in the bundle, and a ledger's run is not read beside one; "
                f"write its bundle with `evalledger export {reference}`, and give that"
            ) from None

    def run(self, reference: str) -> BundledRun:
        """Finds a run by its id or a prefix of that. `latest` is the first bundle's."""
        if reference in self.own:
            return self.own[reference]
        if reference in self._baselines:
            return self._baselines[reference]
        if reference == "latest":
            return next(iter(self.own.values()))
        run = self.id_of_baseline(reference)
        if run not in self.own and run not in self._baselines:
            self._baselines[run] = self._holders[run].baseline(run)
        return self.run(run)

    def own_run(self, reference: str) -> OwnRun:
        """Finds a run whose own bundle was given, so that its verdict was recomputed."""
        run = self.run(reference)
        if not isinstance(run, OwnRun):
            raise not_in_bundle(f"run {run.run} is in {run.bundle.path} only as a baseline; give its own bundle")
        return run

    def grading_pass(self, reference: str) -> PassView:
        passes = (one for run in self.own.values() for one in run.bundle.verified.passes)
        return _by_prefix("pass", reference, {one.pass_id: one for one in passes})

    def decision(self, reference: str) -> DecisionView:
        decisions = (one for run in self.own.values() for one in run.decision_views)
        return _by_prefix("decision", reference, {one.decision_id: one for one in decisions})
