"""The `graphward keys` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from graphward.cli.output import print_line
from graphward.core.errors import GraphwardError
from graphward.data.partitioning.options import MAX_CLIENTS

Names = list[str] | None


def _split_names(arguments: Names) -> list[str]:
    return " ".join(arguments or []).replace(",", " ").split()


def _update_keys(
    directory: Path, names_to_add: list[str], names_to_revoke: list[str], sync: bool, days: int
) -> None:
    from graphward.transport import keys as authority

    if overlap := set(map(str.casefold, names_to_add)) & set(map(str.casefold, names_to_revoke)):
        raise GraphwardError(
            f"{min(overlap)!r} is passed to both --add and --revoke. To replace its certificate, "
            "use only --add, which invalidates the previous one."
        )
    if sync:
        entries = authority.sync_allowlists(directory).entries
        revoked_names = ", ".join(entry.name for entry in entries if entry.revoked)
        print_line(f"Every roster in {directory} is rewritten. Revoked: {revoked_names or 'none'}.")
    server_roles = authority.get_server_roles(directory)
    for name in names_to_revoke:
        name = authority.revoke_certificate(directory, name).name
        print_line(f"{name} is revoked.")
        if name in server_roles:
            print_line(f"`graphward keys --add {name}` issues its replacement.")
    for name in names_to_add:
        previous = authority.issue_certificate(directory, name, days)
        name = previous.name if previous else name
        print_line(f"New credentials are in {directory / name}.")
        if previous and previous.revoked:
            print_line(
                f"Warning: {name} was revoked, and is now reinstated with these credentials. Its "
                f"revoked certificate stays invalid. `--revoke {name}` undoes this."
            )
        elif previous:
            print_line(f"They supersede the previous certificate of {name}.")
    recipients = ", ".join(str(directory / role) for role in server_roles)
    if sync or any(name.casefold() in server_roles for name in names_to_add + names_to_revoke):
        recipients = f"every party's directory in {directory}"
    print_line(f"Other machines see no change until they have new copies of {recipients}.")


def keys(
    out: Annotated[Path, Option(help="The key directory.")] = Path("keys"),
    server: Annotated[Names, Option(help="Host names or addresses that clients use.")] = None,
    clients: Annotated[str, Option(help="A number of clients, or their names.")] = "5",
    days: Annotated[int, Option(min=1, max=3650, help="Days until certificates expire.")] = 365,
    add: Annotated[Names, Option(help="Enroll a client, or renew any party's certificate.")] = None,
    revoke: Annotated[Names, Option(help="Revoke any party's certificate.")] = None,
    sync: Annotated[
        bool, Option("--sync", help="Rewrite every roster, to repair it or migrate old keys.")
    ] = False,
    oblivious: Annotated[
        bool, Option("--oblivious", help="Create keys for `graphward oblivious` instead.")
    ] = False,
) -> None:
    """Create a certificate authority and credentials for a server and its clients."""
    from graphward.transport import keys as authority

    out = out.expanduser()
    if add or revoke or sync:
        if server:
            raise GraphwardError("--server creates new keys; omit it with --add, --revoke, --sync.")
        _update_keys(out, _split_names(add), _split_names(revoke), sync, days)
        return
    names, is_count = _split_names([clients]), clients.strip().lstrip("-").isdecimal()
    if not 1 <= (count := int(clients) if is_count else len(names)) <= MAX_CLIENTS:
        raise GraphwardError(f"--clients must give from 1 to {MAX_CLIENTS:,} clients, not {count}.")
    names = list(map(authority.get_client_name, range(count))) if is_count else names
    if oblivious:
        if server:
            raise GraphwardError("Omit --server: --oblivious servers are identified by role.")
        authority.make_oblivious_keys(out, names, days)
        for role in authority.OBLIVIOUS_ROLES:
            print_line(f"{out / role}: for that role only")
    else:
        authority.make_keys(out, _split_names(server), names, days)
        print_line(f"{out / authority.SERVER}: for the server")
    print_line(f"{out / names[0]} to {names[-1]}: one for each client")
    print_line(f"{out / authority.AUTHORITY}: keep this secret; it signs new credentials")
