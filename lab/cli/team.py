"""Commands for rating as a team: accounts, a dataset's rules, and agreement."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lab.cli.datasets import DatasetName, column_values
from lab.cli.shared import Commands, open_workspace, report, table, tell
from lab.errors import LabError

if TYPE_CHECKING:
    from lab.api.services.accounts import Accounts, User

app = Commands()
user_app = Commands(
    help="Manage accounts. Once there is one, both apps ask for a login.", no_args_is_help=True
)
app.add_typer(user_app, name="user")

Name = Annotated[str, typer.Argument(help="The user's name, which their votes are stored under.")]


@user_app.command("add")
def add_user(
    name: Name,
    admin: Annotated[bool, typer.Option("--admin", help="Let them import, generate and train too.")] = False,
) -> None:
    """Make an account. The password is asked for, or read from standard input."""
    accounts = _accounts()
    user = accounts.add(name, _password(), "admin" if admin else "rater")
    report(asdict(user), f"Added {user.name} as {_article(user)}.")
    if all(other.role != "admin" for other in accounts.users()):
        tell("Nobody can train from the browser yet. Make an admin with: lab user role NAME admin")


@user_app.command("list")
def list_users() -> None:
    """Show the accounts."""
    everyone = _accounts().users()
    shown = table(["Name", "Role"], [(user.name, user.role) for user in everyone])
    none = "There are no accounts. Make one with: lab user add NAME"
    report([asdict(user) for user in everyone], shown if everyone else none)


@user_app.command("password")
def set_password(name: Name) -> None:
    """Set a new password, which logs the user out everywhere."""
    accounts = _accounts()
    user = accounts.set_password(accounts.find(name).name, _password())
    report(asdict(user), f"Changed the password of {user.name}.")


@user_app.command("role")
def set_role(
    name: Name, role: Annotated[Literal["rater", "admin"], typer.Argument(help="What they may do.")]
) -> None:
    """Make a user a rater or an admin."""
    user = _accounts().set_role(name, role)
    report(asdict(user), f"{user.name} is now {_article(user)}.")


@user_app.command("remove")
def remove_user(
    name: Name,
    no_login: Annotated[
        bool, typer.Option("--turn-login-off", help="Needed to remove the last account.")
    ] = False,
) -> None:
    """Close an account. Its votes stay."""
    accounts = _accounts()
    if accounts.users() == [accounts.find(name)] and not no_login:
        raise LabError(
            f"{name} has the last account. Without one the login is off, and anyone who reaches the apps "
            "from this machine, or through a proxy or a tunnel, is an admin. Add another account first, or "
            "give --turn-login-off."
        )
    user = accounts.remove(name)
    report(asdict(user), f"Removed {user.name}. Their votes stay.")
    if not accounts.users():
        tell(
            "Warning: that was the last account, so the login is off. Anyone on this machine is now an "
            "admin, and other machines are refused."
        )


@user_app.command("claim")
def claim_votes(
    name: Name,
    old: Annotated[str, typer.Option("--from", help="The name that the votes were cast under.")] = "me",
) -> None:
    """Give an account the votes that its owner cast before there were accounts."""
    from lab.api.services.rating import Rating

    user = _accounts().find(name)
    moved = Rating(open_workspace()).claim(user.name, old)
    report({"name": user.name, "votes": moved}, f"Votes moved from {old} to {user.name}: {moved:,}.")


@app.command()
def configure(
    dataset: DatasetName,
    overlap: Annotated[
        int | None, typer.Option(max=1000, help="How many people should judge each pair.")
    ] = None,
    guidelines: Annotated[str | None, typer.Option(help="What raters should look for, in Markdown.")] = None,
    guidelines_file: Annotated[Path | None, typer.Option(help="Read the guidelines from this file.")] = None,
    system: Annotated[
        str | None, typer.Option(help="The system prompt for generating, training and comparing.")
    ] = None,
    probes: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your own probes: rows with a prompt and its right answers."),
    ] = None,
    waive: Annotated[
        str | None, typer.Option(metavar="CHECK,…", help="Checks for harm that your taste is meant to fail.")
    ] = None,
    show: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Show raters this column. Repeatable.")
    ] = None,
    rate_only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE", help="Give raters only the prompts with this value. Repeatable."
        ),
    ] = None,
    criteria: Annotated[
        str | None, typer.Option(metavar="FILE", help="What every answer should meet, as a YAML list.")
    ] = None,
    helper: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A stronger model, which is asked the criteria's questions."),
    ] = None,
    deployed: Annotated[
        str | None, typer.Option(metavar="MODEL", help="What you run today, which a new model has to beat.")
    ] = None,
    reasoning: Annotated[
        bool | None,
        typer.Option("--reasoning/--no-reasoning", help="Whether models think before they answer."),
    ] = None,
) -> None:
    """Set or show a dataset's settings. An empty value, "", clears one."""
    if guidelines_file is not None:
        if guidelines is not None:
            raise LabError("Give --guidelines or --guidelines-file, not both.")
        try:
            guidelines = guidelines_file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise LabError(f"Cannot read {guidelines_file} as UTF-8 text: {error}.") from error
    chosen = open_workspace().dataset(dataset)
    info = chosen.configure(
        guidelines=guidelines,
        overlap=overlap,
        system=system,
        probes=probes,
        waive=waive,
        show=show and list(filter(None, show)),
        rate_only=None if rate_only is None else column_values(list(filter(None, rate_only))),
        criteria=criteria,
        helper=helper,
        reasoning=reasoning,
        deployed=deployed,
    )
    report(
        {
            "name": info.name,
            "overlap": info.overlap,
            "guidelines": info.guidelines,
            "system": info.system,
            "probes": len(info.probes),
            "waived": info.waived,
            "reasoning": info.reasoning,
            "criteria": [criterion.as_dict() for criterion in info.criteria],
            "helper": chosen.helper,
            "deployed": chosen.deployed,
            **{name: value for name in ("shown_columns", "rate_only") if (value := getattr(info, name))},
        },
        f"Each pair in {info.name} goes to {info.overlap} {'person' if info.overlap == 1 else 'people'}.",
        f"Guidelines:\n{info.guidelines}" if info.guidelines else "It has no guidelines.",
        f"System prompt:\n{info.system}" if info.system else "It has no system prompt.",
        f"Reasoning is {'on' if info.reasoning else 'off'}.",
        f"Probes of its own: {len(info.probes)}. Waived checks: {', '.join(info.waived) or 'none'}.",
        f"Criteria: {', '.join(one.name for one in info.criteria) or 'none'}. "
        f"Helper: {chosen.helper or 'none'}. Deployed: {chosen.deployed or 'not said'}.",
        *[f"Raters see the columns: {', '.join(info.shown_columns)}."] * bool(info.shown_columns),
        *(f"Raters get only prompts where {name}={value}." for name, value in info.rate_only.items()),
    )


@app.command()
def agreement(dataset: DatasetName) -> None:
    """Show how far a dataset's raters agree: Krippendorff's alpha, and Cohen's kappa for each two."""
    found = open_workspace().dataset(dataset).agreement()
    rows = [
        (
            " and ".join(pair.raters),
            "none" if pair.kappa is None else f"{pair.kappa:.2f}",
            pair.shared,
            pair.agreed,
        )
        for pair in found.pairs
    ]
    kappas = [table(["Raters", "Kappa", "Shared pairs", "Same answer"], rows)] if rows else []
    report(asdict(found), found.sentence, *kappas)


def _accounts() -> "Accounts":
    from lab.api.services.accounts import accounts_of

    return accounts_of(open_workspace())


def _password() -> str:
    # Never an option: a command line is kept in the shell's history and shown to other users.
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    return sys.stdin.readline().rstrip("\r\n")


def _article(user: "User") -> str:
    return "an admin" if user.role == "admin" else "a rater"
