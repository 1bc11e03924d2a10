"""What `doctor` found."""

from typing import Any, NamedTuple

from policy_engine.registry.hooks import Finding
from policy_engine.types.declarations import Facts


class Standing(NamedTuple):
    provider: str
    # usable, or possible on another device; unusable though installed; absent, denied or unknown
    status: str
    reason: str = ""
    repair: str | None = None


class Report(NamedTuple):
    runtime: str | None  # ORT's distribution and version
    plugins: dict[str, str]
    providers: list[Standing]
    findings: list[Finding]
    facts: Facts

    @property
    def is_healthy(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": 1,
            "runtime": self.runtime,
            "plugins": self.plugins,
            "providers": [standing._asdict() for standing in self.providers],
            "findings": [
                {
                    "code": finding.code,
                    "severity": finding.severity,
                    "message": finding.message,
                    "help": finding.help,
                }
                for finding in self.findings
            ],
        }
