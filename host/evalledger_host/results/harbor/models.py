"""The parts of Harbor's `result.json` files that are read: a job's, and a trial's."""

from typing import Any

from pydantic import Field, NonNegativeInt

from evalledger_host.results.common.native import FrameworkModel


class JobStats(FrameworkModel):
    n_retries: int = 0


class Job(FrameworkModel):
    id: str
    n_total_trials: NonNegativeInt
    finished_at: str | None = None
    stats: JobStats = Field(default_factory=JobStats)


class Usage(FrameworkModel):
    n_input_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class Rewards(FrameworkModel):
    rewards: dict[str, Any] | None = None


class RaisedException(FrameworkModel):
    exception_type: str
    exception_message: str = ""


class Timing(FrameworkModel):
    started_at: str | None = None
    finished_at: str | None = None


class Step(FrameworkModel):
    """One step of a trial. A trial that has no steps has the same fields itself."""

    agent_result: Usage | None = None
    agent_execution: Timing | None = None
    verifier_result: Rewards | None = None
    exception_info: RaisedException | None = None


class Component(FrameworkModel):
    """The settings of an agent or a verifier."""

    name: str | None = None
    import_path: str | None = None
    model_name: str | None = None
    kwargs: dict[str, Any] = Field(default={})


class TrialConfig(FrameworkModel):
    job_id: str | None = None
    agent: Component = Field(default_factory=Component)
    verifier: Component = Field(default_factory=Component)


class AgentInfo(FrameworkModel):
    name: str


class Trial(Step):
    trial_name: str
    task_name: str
    task_checksum: str
    # The dataset's name.
    source: str | None = None
    config: TrialConfig
    agent_info: AgentInfo
    reward_valid: bool = True
    step_results: list[Step] | None = None
