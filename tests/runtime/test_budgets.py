"""A deployed site's privacy budget, across a restart of the server."""

import signal

import pytest

from tests.runtime.parties import WITNESS


@pytest.mark.slow
@pytest.mark.parametrize(("methods", "rounds"), [("dpsgd,witness", 3), ("dpsgd,masking,witness", 2)])
def test_a_repeated_round_costs_a_release_only_if_it_is_trained_again(deployment, methods, rounds):
    deployment.recipe |= WITNESS | {"federate.method": methods}
    (deployment.folder / "kill-server-2-2").touch()
    server, *sites = deployment.server(), *map(deployment.site, (1, 2, 3))
    assert server.status() == -signal.SIGKILL
    server.start()
    assert server.summary["rounds"] == rounds
    for site in sites:
        (ledger,) = site.summary["privacy"]
        assert ledger["releases"] == 3 and ledger["epsilon_spent"] <= 8
