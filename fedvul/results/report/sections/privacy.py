"""What each site has spent of its privacy budget, and what attacks learned."""

from fedvul.results.report import leakage_file
from fedvul.results.report.blocks import Block, Notes, Section, Table
from fedvul.results.report.folders import Runs
from fedvul.results.report.wording import UNDEFINED, count, figure


def privacy_budget(runs: Runs) -> Section | None:
    if not (ledgers := runs.main.summary.get("privacy")):
        return None
    rows = [
        (
            f"client {one['client']}",
            figure(one["epsilon_spent"]),
            figure(one["epsilon"]),
            f"{one['delta']:g}" if one["delta"] else UNDEFINED,
            figure(one["noise_multiplier"]),
            f"{count(one['releases'])} of {count(one['releases_allowed'])}",
        )
        for one in ledgers
    ]
    header = ("Site", "epsilon spent", "budget", "delta", "noise multiplier", "releases")
    first, most = ledgers[0], max(one["epsilon_spent"] for one in ledgers)
    notes = [f"Not covered: {first['not_covered']}."]
    if first["noise_from"] == "the seed":
        notes.append("This is a simulation: its noise comes from the seed, and hides nothing from whoever knows that.")
    lead = f"Under {first['method']}, epsilon spent is at most {figure(most)}. Protected: {first['unit']}."
    return Section("Privacy budget", [Table("Ledgers", header, rows, folded=len(rows) > 12), Notes(notes)], lead)


def leakage(runs: Runs) -> Section | None:
    if not (content := runs.main.json(leakage_file.FILE, leakage_file.FORMAT_VERSION)):
        return None
    blocks: list[Block] = []
    if runs.main.summary.get("model_sha256") not in [run["model_sha256"] for run in content["runs"].values()]:
        blocks.append(Notes(["The run has gone on since these attacks. Run `fedvul leakage` on it again."], True))
    blocks += leakage_file.tables(content)
    if skipped := leakage_file.skipped_attacks(content):
        blocks.append(Notes(skipped))
    return Section("What leaks", blocks, "What a curious server or client learned in this simulation.")
