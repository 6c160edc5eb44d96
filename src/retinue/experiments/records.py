"""Keeps findings in the journal's records, where the console lists them."""

from typing import Any

from retinue.errors import InputError
from retinue.experiments.findings import VERSION, Findings
from retinue.journal.store import Store

SUMMARIES = "experiments"
FINDINGS = "experiment_findings"


async def save_experiment(store: Store, findings: Findings) -> None:
    await store.put(FINDINGS, findings.id, findings.model_dump(mode="json"))
    summary = findings.model_dump(
        include={"version", "id", "name", "team", "finished_at", "complete", "headline"}
    )
    summary |= {
        "variants": [variant.name for variant in findings.variants],
        "cases": len(findings.cases),
        "trials": len(findings.trials),
        "failed_checks": sum(not check.passed for check in findings.checks),
        "verdicts": [
            c.model_dump(include={"variant", "metric", "verdict"}) for c in findings.score_comparisons
        ],
    }
    await store.put(SUMMARIES, findings.id, summary)


async def list_experiments(store: Store) -> list[dict[str, Any]]:
    """A summary of each, newest first."""
    summaries = [summary for _, summary in await store.scan(SUMMARIES)]
    return sorted(summaries, key=lambda summary: summary["finished_at"], reverse=True)


async def load_experiment(store: Store, experiment_id: str) -> Findings | None:
    stored = await store.get(FINDINGS, experiment_id)
    if stored is None:
        return None
    if stored["version"] != VERSION:
        raise InputError(
            f"The experiment is stored in format {stored['version']}, "
            f"and this Retinue reads format {VERSION}. Upgrade Retinue."
        )
    return Findings.model_validate(stored)
