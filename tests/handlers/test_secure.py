"""Masking, additive sharing and CKKS, against the same rounds in the clear."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import stats

from fedvul.config.loading import load_config
from fedvul.core.codec import decode, encode
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.events import on
from fedvul.core.messages import SERVER, Lost, Message
from fedvul.handlers.method import Method, check_composition
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.messages import Train, Update
from fedvul.handlers.secure import ciphers, shamir
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.messages import Boxes, Deal, Invite, PublicKeys, Reveal, Revealed
from fedvul.runtime.jobs import handle
from fedvul.runtime.simulation.communicator import LocalCommunicator
from tests.handlers.quadratic import Point, federate, tampering, with_update

SCHEMES = {
    "masking": {"federate.method": "masking"},
    "sharing": {"federate.use_ss": True},
    "ckks": {"federate.method": "ckks"},
}
CENTRES = [3.0, -1.0, 0.5, 8.0, -4.0, 2.0, 1.0, -0.25, 6.0, 5.0]
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
PHASES = [PublicKeys, Boxes, Update, Revealed]
DEADLINE = {"federate.round_deadline": 5}


def beside(scheme, *methods):
    return SCHEMES[scheme] | {"federate.method": [*methods, SCHEMES[scheme].get("federate.method", "fedavg")]}


def fedavg_of(clients):
    """One step of 0.5 from 0 goes half way to the centre."""
    places = [client - 1 for client in clients]
    return np.average(np.array(CENTRES)[places] / 2, weights=np.array(SIZES)[places]) * np.array([1, -2])


def relay(change):
    """A communicator through which every message becomes whatever `change` makes of it."""

    class Relay(LocalCommunicator):
        def send(self, message):
            for sent in change(message):
                super().send(sent)

    return Relay


def dropping(clients, phase, announced=False):
    """These clients are not heard from again, starting with their message of that phase."""
    silent = set()

    def change(message):
        if message.sender in clients and isinstance(message.payload, phase) and message.sender not in silent:
            silent.add(message.sender)
            return [replace(message, sender=SERVER, payload=Lost(message.sender))] if announced else []
        return [] if message.sender in silent else [message]

    return relay(change)


def overheard(*arguments, **options):
    heard = []
    log = federate(*arguments, communicator=relay(lambda message: heard.append(message) or [message]), **options)
    return log, lambda kind: [message for message in heard if isinstance(message.payload, kind)]


class Wide(Point):
    """Its further weights get no gradient, so their update is all zeros."""

    def __init__(self):
        super().__init__()
        self.idle = torch.nn.Parameter(torch.zeros(20_000))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_hidden_mean_is_fedavgs_and_so_are_the_buffers(scheme):
    log = federate(CENTRES, SCHEMES[scheme], sizes=SIZES)
    assert log.models[0] == pytest.approx(fedavg_of(range(1, 11)), abs=1e-6)
    assert log.server.buffers["statistic"].item() == pytest.approx(np.average(range(1, 11), weights=SIZES))
    assert all(update.is_mean for update in log.updates[0])


def test_the_schemes_agree_to_the_bit_whatever_their_keys():
    runs = [federate(CENTRES[:3], keys | {"federate.total_round_num": 2}) for keys in [*SCHEMES.values()] * 2]
    assert len({run.models[-1].tobytes() for run in runs}) == 1


@pytest.mark.parametrize("announced", [False, True], ids=["by deadline", "link down"])
@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("scheme", ["masking", "ckks"])
def test_three_of_ten_can_drop_out_in_any_phase(scheme, phase, announced):
    # Under CKKS the first three are asked in turn to make the key and to decrypt.
    gone = {1, 2, 3} if scheme == "ckks" else {2, 5, 10}
    keys = SCHEMES[scheme] | ({} if announced else DEADLINE)
    log = federate(CENTRES, keys, sizes=SIZES, communicator=dropping(gone, phase, announced))
    counted = [client for client in range(1, 11) if phase is Revealed or client not in gone]
    assert log.records[0]["clients"] == counted
    assert log.models[0] == pytest.approx(fedavg_of(counted), abs=1e-6)
    assert log.server.clients == sorted(set(range(1, 11)) - gone)


@pytest.mark.parametrize("phase", [PublicKeys, Boxes])
def test_sharing_goes_on_without_clients_that_were_dealt_no_shares(phase):
    log = federate(CENTRES, SCHEMES["sharing"] | DEADLINE, sizes=SIZES, communicator=dropping({2, 5, 10}, phase))
    assert log.models[0] == pytest.approx(fedavg_of([1, 3, 4, 6, 7, 8, 9]), abs=1e-6)


@pytest.mark.parametrize(
    ("scheme", "gone", "phase", "reason"),
    [
        ("sharing", {2, 5, 10}, Update, "3 of 10 clients hold are missing"),
        ("masking", {2, 5, 9, 10}, Update, "6 of 10 tasks are left, and 7 are needed"),
        ("masking", {2, 5, 9, 10}, Revealed, "6 clients are left to unmask"),
    ],
)
def test_a_round_that_cannot_be_summed_is_abandoned_and_the_next_is_sound(scheme, gone, phase, reason):
    keys = beside(scheme, "fedavgm") | DEADLINE | {"federate.total_round_num": 2}
    log = federate(CENTRES, keys, sizes=SIZES, communicator=dropping(gone, phase))
    assert reason in log.records[0]["abandoned"]
    assert (log.records[0]["clients"], log.models[0].tolist()) == ([], [0, 0])
    assert log.models[1] == pytest.approx(fedavg_of(set(range(1, 11)) - gone), abs=1e-6)


def test_a_false_mask_never_reaches_the_model_and_three_in_a_row_end_the_run():
    def garble(message):
        return [with_update(message, parts={"hidden": {"vector": message.payload.parts["hidden"]["vector"] + 1}})]

    with pytest.raises(RunError, match="abandoned each of the last 3 rounds: the sum is garbled"):
        federate(CENTRES[:3], SCHEMES["masking"] | {"federate.total_round_num": 5}, communicator=tampering(garble))


@pytest.mark.parametrize(
    ("scheme", "kind", "spoil", "complaint"),
    [
        ("masking", PublicKeys, lambda keys: {"for_masks": bytes(32)}, "malformed"),
        ("masking", Boxes, lambda boxes: {"sealed": {}}, "malformed"),
        ("sharing", Boxes, lambda boxes: {"sealed": dict.fromkeys(boxes.sealed, bytes(10**6))}, "malformed"),
        ("masking", Update, lambda update: {"parts": {"hidden": {"vector": torch.zeros(3)}}}, "has shape"),
        ("ckks", Boxes, lambda boxes: {"for_server": b"junk"}, "malformed"),
        (
            "ckks",
            Update,
            lambda u: {"parts": {"hidden": {"vector": u.parts["hidden"]["vector"].flip(1)}}},
            "ciphertext",
        ),
    ],
)
def test_a_malformed_message_costs_only_its_sender(scheme, kind, spoil, complaint):
    def change(message):
        hit = message.sender == 1 and isinstance(message.payload, kind)
        return [with_update(message, **spoil(message.payload)) if hit else message]

    log = federate(CENTRES[:4], SCHEMES[scheme], sizes=SIZES[:4], communicator=relay(change))
    assert complaint in log.records[0]["rejected"][0]
    assert log.models[0] == pytest.approx(fedavg_of([2, 3, 4]), abs=1e-6)


@pytest.mark.parametrize("before", [Deal, Train, Reveal])
def test_a_client_that_has_lost_its_keys_declines_and_takes_part_in_the_next_round(before):
    class Forgetful(LocalCommunicator):
        def send(self, message):
            if (message.receiver, message.round) == (2, 1) and isinstance(message.payload, before):
                del self._secrets[2]
            super().send(message)

    keys = SCHEMES["masking"] | {"federate.total_round_num": 2}
    log = federate(CENTRES[:4], keys, sizes=SIZES[:4], communicator=Forgetful)
    counted = [1, 2, 3, 4] if before is Reveal else [1, 3, 4]
    assert log.models[0] == pytest.approx(fedavg_of(counted), abs=1e-6)
    assert [record["clients"] for record in log.records] == [counted, [1, 2, 3, 4]]


@pytest.mark.parametrize("method", ["scaffold", "fedmut", "fedadam", "clusamp", "scaffold,clusamp"])
def test_methods_that_are_linear_in_the_updates_give_what_they_give_in_the_clear(method):
    keys = {"federate.total_round_num": 4, "federate.sample_client_num": 4, "train.local_update_steps": 2}
    keys |= {"clusamp.by": "size"} if "clusamp" in method else {}
    options = {"sizes": [1, 2, 3, 2, 6], "curvatures": [0.2, 0.5, 1.0, 0.1, 0.7]}
    clear = federate(CENTRES[:5], keys | {"federate.method": method}, **options)
    hidden = federate(CENTRES[:5], keys | beside("masking", *method.split(",")), **options)
    assert np.array(hidden.models) == pytest.approx(np.array(clear.models), abs=1e-5)
    assert "clusamp" not in method or any(len(set(record["clients"])) < 4 for record in hidden.records)


def looks_uniform(words, bits):
    """Tests each byte's values, and each bit against the next word's. A true source fails once in a billion."""
    octets = words.view(np.uint8).reshape(-1, 8)[:, : bits // 8]
    levels = [stats.chisquare(np.bincount(column, minlength=256)).pvalue for column in octets.T]
    changes = np.unpackbits(octets[1:] ^ octets[:-1], axis=1).sum(axis=0)
    levels += [stats.binomtest(int(count), len(octets) - 1).pvalue for count in changes]
    return min(levels) > 1e-9 / len(levels)


@pytest.mark.parametrize("scheme", ["masking", "sharing"])
def test_what_one_client_sends_is_uniform_and_new_in_each_run(scheme):
    updates = [overheard(CENTRES[:3], SCHEMES[scheme], network=Wide)[1](Update) for _ in range(2)]
    assert all(message.payload.parts.keys() == {"hidden"} for message in updates[0])
    (one, two, three), (again, *_) = ([m.payload.parts["hidden"]["vector"].numpy() for m in run] for run in updates)
    assert all(looks_uniform(words, 64) for words in (one, two, three, one + two, one - again))
    # The test can fail: it does on a sum whose masks have cancelled.
    assert looks_uniform(one + two + three, 64) == (scheme == "masking")


def test_a_ciphertext_is_uniform_and_the_server_has_no_key():
    import tenseal
    import tenseal.sealapi

    _, heard = overheard(CENTRES[:2], SCHEMES["ckks"], network=Wide)
    context = tenseal.context_from(heard(Boxes)[0].payload.for_server)
    rows = heard(Update)[0].payload.parts["hidden"]["vector"].numpy()
    blobs = [row[4 : 4 + int.from_bytes(row[:4].tobytes(), "little")].tobytes() for row in rows[:3]]
    vectors = [tenseal.ckks_vector_from(context, blob) for blob in blobs]
    coefficients = [text[place] for vector in vectors for text in vector.ciphertext() for place in range(2 * 4096)]
    assert looks_uniform(np.array(coefficients), 56)  # the modulus is within a billionth of 2 ** 60
    with pytest.raises(ValueError, match="secret_key"):
        vectors[0].decrypt()


@pytest.fixture(scope="module")
def before_revealing():
    """A round of four, and what client 1 held when it was asked to help reveal the sum."""
    held = {}

    class Watching(LocalCommunicator):
        def send(self, message):
            if message.receiver == 1:
                held[type(message.payload)] = message, self._secrets.get(1, b"")
            super().send(message)

    return federate(CENTRES[:4], SCHEMES["masking"], communicator=Watching), held


def test_a_client_answers_each_request_once_and_only_for_enough_survivors(before_revealing):
    log, held = before_revealing

    def answer(message, secrets):
        (reply,), _, secrets = handle(log.make_client, message, b"", secrets)
        return reply.payload, secrets

    request, secrets = held[Reveal]
    everyone, afterwards = answer(request, secrets)
    without_last, _ = answer(with_update(request, survivors=[0, 1, 2]), secrets)
    assert [everyone.content[slot] == without_last.content[slot] for slot in range(4)] == [True, True, True, False]
    assert "no longer has" in answer(request, afterwards)[0].reason
    assert "must hold 3" in answer(with_update(request, survivors=[0, 1, 77]), secrets)[0].reason
    assert "out of turn" in answer(held[Train][0], secrets)[0].reason
    assert "plain update" in answer(with_update(held[Train][0], parts={}), held[Train][1])[0].reason
    from_a_site = Message(2, 1, 1, 0.0, Invite(0, "attempt"))
    assert handle(log.make_client, from_a_site, b"", secrets) == ([], None, secrets)


def test_secrets_are_in_no_record(before_revealing):
    log, held = before_revealing
    assert decode(held[Train][1])["plugins"]["masking"]["parties"][0].mask_key
    assert not any(log.client_records.values())
    assert b"secure_" not in encode(log.server.state())


def test_one_client_a_round_is_refused_and_so_is_a_method_that_reads_single_updates():
    with pytest.raises(InputError, match="at least 2"):
        federate(CENTRES[:3], SCHEMES["masking"] | {"federate.sample_client_num": 1})

    @dataclass
    class Peeking(Method):
        name = "peeking"

        @on(events.UpdateReceived)
        def peek(self, event):
            pass

    with pytest.raises(InputError, match=r"peeking needs a server that can read .* federate\.use_ss rules out"):
        check_composition([Peeking(), *load_config(SCHEMES["sharing"]).make_methods()])


@pytest.mark.parametrize(("scheme", "centre"), [("masking", 1e5), ("ckks", 1e3)])
def test_a_number_beyond_the_range_is_an_error_and_never_wraps_around(scheme, centre):
    with pytest.raises(RunError, match=r"Lower secure\.fraction_bits"):
        federate([centre, 1.0], SCHEMES[scheme] | {"secure.fraction_bits": 48 if scheme == "masking" else 28})
    log = federate([centre, centre], SCHEMES[scheme] | {"secure.fraction_bits": 16})
    assert log.models[0] == pytest.approx([centre / 2, -centre])


def test_rounding_is_within_half_a_step_a_client():
    rng = np.random.default_rng(0)
    updates = [{"delta": {"w": torch.from_numpy(rng.normal(size=(50, 20)))}, "buffers": {}} for _ in range(10)]
    shares, layout = rng.dirichlet(np.ones(10)), VectorLayout(updates[0], 28)
    total = sum(layout.encode(update, {"delta": share}) for update, share in zip(updates, shares, strict=True))
    exact = sum(update["delta"]["w"] * share for update, share in zip(updates, shares, strict=True))
    assert 0 < (layout.mean(total, {"delta": 1.0})["delta"]["w"] - exact).abs().max() <= 10 * 2**-29


def test_any_threshold_of_shares_give_the_key_and_fewer_do_not():
    assert all(pow(base, shamir.PRIME - 1, shamir.PRIME) == 1 for base in (2, 3, 5, 7))
    for key in (bytes(32), b"\xff" * 32, ciphers.new_key()):
        shares = shamir.split(key, [0, 1, 4, 7, 9], 3)
        for count in (2, 3, 4):
            found = {shamir.combine(dict(some)) == key for some in combinations(shares.items(), count)}
            assert found == {count >= 3}


def test_the_ciphers_match_published_vectors_and_notice_a_changed_box():
    alice = bytes.fromhex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")  # RFC 7748, 6.1
    assert ciphers.public_key(alice).hex() == "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"
    assert ciphers.key_stream(bytes(32), 2).tobytes().hex() == "dc95c078a2408989ad48a21492842087"  # AES-256 of zeros
    bob = ciphers.new_key()
    key = ciphers.agree(alice, ciphers.public_key(bob), "one")
    assert (
        ciphers.agree(bob, ciphers.public_key(alice), "one") == key != ciphers.agree(bob, ciphers.public_key(alice), "")
    )
    box = ciphers.seal(key, b"share")
    assert ciphers.unseal(key, box) == b"share"
    for other in (box[:-1] + bytes([box[-1] ^ 1]), b""):
        with pytest.raises(Refused, match="altered"):
            ciphers.unseal(key, other)


def test_pruning_zeroes_the_smallest_entries_before_they_are_masked():
    @dataclass
    class Ramp(Method):
        name = "ramp"

        @on(events.UpdateReady)
        def set_update(self, event):
            event.parts["delta"]["idle"] = torch.linspace(-1, 1, 20_000)

    log = federate([1.0, 2.0], SCHEMES["masking"] | {"prune.rate": 0.75}, network=Wide, plugins=[Ramp])
    ramp = torch.linspace(-1, 1, 20_000)
    assert torch.allclose(log.server.model["idle"], ramp * (ramp.abs() > 0.75), atol=1e-7)
    assert log.x == [0.75]
