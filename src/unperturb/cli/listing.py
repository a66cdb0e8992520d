from unperturb.cli.terminal import columns, say
lazy from unperturb.attacks import ATTACKS
lazy from unperturb.defenses.table import DEFENSES, default
lazy from unperturb.evaluation.attacker import SET_ELSEWHERE
lazy from unperturb.specs import defaults_of, unparse


def list_methods() -> None:
    """List the defenses and attacks, with their settings."""

    def row(name: str, summary: str, settings: dict[str, object]) -> tuple[str, str, str]:
        own = {k: "…" if v is None else v for k, v in settings.items() if k not in SET_ELSEWHERE}
        return f"  {name}", summary, unparse("", own).removeprefix(":").replace(",", " ")

    say("Defenses, written NAME[:KEY=VALUE,...] and chained with +")
    rows = [row(name, m.summary, defaults_of(m.build)) for name, m in DEFENSES.items()]
    columns(
        [row("default", "The best measured trade-off: restore+views", defaults_of(default)), *rows]
    )
    say()
    say("Attacks, written the same way")
    columns([row(name, m.summary, defaults_of(m.function)) for name, m in ATTACKS.items()])
