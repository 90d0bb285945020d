"""Verbs for policies and parameters. A parameter's value is never echoed, since it may hold a password."""

from .verb import Run, Verbs, compact, parse_json

verbs = Verbs()


def _add_policy_verbs(suffix: str, path: str, noun: str, plural: str) -> None:
    @verbs("[-p VHOST] [--priority N] [--apply-to KIND] NAME PATTERN DEFINITION", f"set_{suffix}y")
    def put(run: Run, name: str, pattern: str, definition: str) -> None:
        """Apply DEFINITION, a JSON object, to the objects whose names match PATTERN."""
        priority = run.options["priority"]
        body = {"pattern": pattern, "priority": priority, "apply-to": run.options["apply_to"]}
        body["definition"] = parse_json(definition, "definition")
        run.say(
            f'Setting {noun} "{name}" for pattern "{pattern}" to "{definition}" with priority "{priority}" '
            f'for vhost "{run.vhost}" ...'
        )
        run.admin.call("PUT", path, run.vhost, name, body=body)

    @verbs("[-p VHOST] NAME", f"clear_{suffix}y")
    def clear(run: Run, name: str) -> None:
        """Remove one."""
        run.say(f'Clearing {noun.removesuffix(" override")} "{name}" on vhost "{run.vhost}" ...')
        run.admin.call("DELETE", path, run.vhost, name)

    @verbs("[-p VHOST]", f"list_{suffix}ies")
    def show(run: Run) -> None:
        """List those of a virtual host."""
        run.say(f'Listing {plural} for vhost "{run.vhost}" ...')
        rows = ({**row, "definition": compact(row["definition"])} for row in run.admin.get(path, run.vhost))
        run.table(rows, ["vhost", "name", "pattern", "apply-to", "definition", "priority"])


_add_policy_verbs("polic", "policies", "policy", "policies")
_add_policy_verbs("operator_polic", "operator-policies", "operator policy override", "operator policy overrides")


@verbs("[-p VHOST] COMPONENT NAME VALUE")
def set_parameter(run: Run, component: str, name: str, value: str) -> None:
    """Set a parameter, such as a shovel or a federation upstream, to a JSON value."""
    body = {"value": parse_json(value, "value")}
    run.say(f'Setting runtime parameter "{name}" for component "{component}" in vhost "{run.vhost}" ...')
    run.admin.call("PUT", "parameters", component, run.vhost, name, body=body)


@verbs("[-p VHOST] COMPONENT NAME")
def clear_parameter(run: Run, component: str, name: str) -> None:
    """Remove a parameter."""
    run.ask(f"Remove {component} {name!r} from virtual host {run.vhost!r}")
    run.say(f'Clearing runtime parameter "{name}" for component "{component}" on vhost "{run.vhost}" ...')
    run.admin.call("DELETE", "parameters", component, run.vhost, name)


@verbs("[-p VHOST]")
def list_parameters(run: Run) -> None:
    """List the parameters of a virtual host, without their passwords."""
    run.say(f'Listing runtime parameters for vhost "{run.vhost}" ...')
    run.admin.get("vhosts", run.vhost)
    rows = ({**row, "value": compact(row["value"])} for row in run.admin.get("parameters") if row["vhost"] == run.vhost)
    run.table(rows, ["component", "name", "value"])


@verbs("NAME VALUE")
def set_global_parameter(run: Run, name: str, value: str) -> None:
    """Set a parameter of the whole broker to a JSON value."""
    body = {"value": parse_json(value, "value")}
    run.say(f'Setting global runtime parameter "{name}" ...')
    run.admin.call("PUT", "global-parameters", name, body=body)


@verbs("NAME")
def clear_global_parameter(run: Run, name: str) -> None:
    """Remove a parameter of the whole broker."""
    run.say(f'Clearing global runtime parameter "{name}" ...')
    run.admin.call("DELETE", "global-parameters", name)


@verbs()
def list_global_parameters(run: Run) -> None:
    """List the parameters of the whole broker."""
    run.say("Listing global runtime parameters ...")
    run.table(
        ({**row, "value": compact(row["value"])} for row in run.admin.get("global-parameters")), ["name", "value"]
    )


@verbs("NAME")
def set_cluster_name(run: Run, name: str) -> None:
    """Set the name that clients and federation links see."""
    run.say(f"Setting cluster name to {name} ...")
    run.admin.call("PUT", "cluster-name", body={"name": name})
