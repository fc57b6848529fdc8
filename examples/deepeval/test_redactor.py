"""Ordinary DeepEval tests. Nothing in them knows about evalledger."""

import pytest
from deepeval import assert_test
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase
from redactor import redact

CASES = {
    "email": ("Write to help@example.com today.", "Write to [email] today."),
    "phone": ("Call +44 20 7946 0000.", "Call [phone]."),
    "both": ("billing@example.org or 020 7946 0001", "[email] or [phone]"),
    "price": ("It costs 1299 euros.", "It costs 1299 euros."),
    "date": ("Delivered on 2026-03-14.", "Delivered on 2026-03-14."),
}


@pytest.mark.parametrize("name", CASES)
def test_redaction(name):
    message, expected = CASES[name]
    case = LLMTestCase(name=name, input=message, actual_output=redact(message), expected_output=expected)
    assert_test(case, [ExactMatchMetric()])
