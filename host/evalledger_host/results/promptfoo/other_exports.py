"""Recognises the files that Promptfoo exports besides its results, so that they are refused by name."""

from evalledger_host.results.common.format import OtherExport
from evalledger_host.results.common.other_exports import csv_column

EXPORT_ADVICE = (
    "import the .json that `promptfoo eval -o results.json` or `promptfoo export eval ID -o results.json` writes"
)

# Older versions of Promptfoo put the verdict before each output, in a column that is named after the prompt.
_VERDICT_CELL = r"(?:^|[,;\t])\"?\[(PASS|FAIL)\] "
_ERROR_CELL = r"(?:^|[,;\t])\"?\[ERROR\] "
_PROMPT_COLUMN = r"\[(?!PASS|FAIL|ERROR)[^\]\n]{1,200}\] [^,;\t]*"
_NO_OUTPUT_COLUMN = r"(?i)\A(?![\[{]\s*[\"{])(?![^\n]*(output|response|completion|result))"

OTHER_EXPORTS = (
    OtherExport("Promptfoo's YAML or text export", (r"\A(---\s+)?(evalId: |results:\s+version: \d)",)),
    OtherExport("Promptfoo's YAML or text export", (r"\Aversion: \d\s+(timestamp|results):",)),
    OtherExport("Promptfoo's XML export", (r"\A(<\?xml[^>]*>\s*)?<promptfoo>",)),
    OtherExport("Promptfoo's JUnit export", (r"\A(<\?xml[^>]*>\s*)?<testsuites [^>]*name=\"promptfoo\"",)),
    OtherExport("Promptfoo's HTML export", (r"(?i)\A<(!doctype )?html", r"Table Output|Eval Output|--pass-bg")),
    OtherExport("Promptfoo's printed table", (r"\A[^{\[]", r"│ (\x1b\[\d+m)*\[(PASS|FAIL|ERROR)\]")),
    OtherExport("Promptfoo's table of results", (r'\A\{\s*"head":\s*\{\s*"(prompts|vars)"',)),
    OtherExport("Promptfoo's CSV export", (csv_column("Named Scores"), csv_column("Grader Reason"))),
    OtherExport("Promptfoo's CSV export", (csv_column(_PROMPT_COLUMN), f"{_VERDICT_CELL}|{_ERROR_CELL}")),
    OtherExport("Promptfoo's CSV export", (_NO_OUTPUT_COLUMN, _VERDICT_CELL)),
)
