"""Each part against its paper's formula, written out for one graph."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fedvul.models.graph.base import untyped_edges
from tests.models.graph.building import batch_of, build, graph, random_graph, reordered


def prepared(model, nodes, overrides=None):
    detector = build(model, overrides)
    network, batch = detector.host.network.eval(), batch_of(detector, [random_graph(nodes)])
    return network, batch, network.graphs(batch)


def test_a_nodes_features_are_its_kind_and_its_words():
    detector = build("gcn")
    network, batch = detector.host.network.eval(), batch_of(detector, [graph(["if", "if"], [[], list("aaaa")], [])])
    bare, worded = network.graphs(batch).x
    torch.testing.assert_close(bare, network.kinds.weight[batch.sequences[0][2]])
    torch.testing.assert_close(worded - bare, 2 * network.words.weight[0xE8B7BE43 % 1024])


def test_the_ggnn_sums_a_message_for_each_edge():
    network, _, graphs = prepared("devign", 6, {"devign.width": 3, "devign.hidden": 5, "devign.steps": 2})
    weights, biases = network.ggnn.messages.weight.view(-1, 5, 5), network.ggnn.messages.bias.view(-1, 5)
    states = F.pad(graphs.x, (0, 2))
    for _ in range(2):
        received = torch.zeros(6, 5)
        for source, target, kind in zip(*graphs.edge_index, graphs.edge_type, strict=True):
            received[target] += weights[kind] @ states[source] + biases[kind]
        states = network.ggnn.gru(received, states)
    torch.testing.assert_close(network.ggnn(graphs.x, graphs.edge_index, graphs.edge_type), states)


def test_the_ggnn_follows_a_reordering_and_devigns_readout_does_not():
    detector, order = build("devign"), np.random.default_rng(0).permutation(20)
    network = detector.host.network.eval()
    batch = batch_of(detector, [random_graph(20), reordered(random_graph(20), order)])
    graphs = network.graphs(batch)
    states = network.ggnn(graphs.x, graphs.edge_index, graphs.edge_type)
    torch.testing.assert_close(states[20:], states[order])
    assert not torch.allclose(*network(batch).pooled, atol=1e-3)


@pytest.mark.parametrize("model", ["reveal", "gcn", "gat", "gin", "sage", "gprgnn"])
def test_node_order_means_nothing_to_a_pooled_readout(model):
    detector, order = build(model), np.random.default_rng(0).permutation(20)
    batch = batch_of(detector, [random_graph(20), reordered(random_graph(20), order), random_graph(20, seed=1)])
    original, permuted, other = detector.host.network.eval()(batch).pooled
    torch.testing.assert_close(original, permuted)
    assert not torch.allclose(original, other, atol=1e-4)


@pytest.mark.parametrize(("nodes", "padded"), [(1, 7), (7, 7), (8, 11), (11, 11), (30, 31)])
def test_devigns_readout(nodes, padded):
    network, batch, graphs = prepared("devign", nodes)
    readout, states = network.readout, network.ggnn(graphs.x, graphs.edge_index, graphs.edge_type)

    def phi(rows, wide, narrow):
        line = F.max_pool1d(wide(F.pad(rows.T, (0, padded - nodes))).relu(), 3, 2)
        return F.max_pool1d(narrow(line).relu(), 2, 2).T

    joint = readout.joint_score(phi(torch.cat([states, graphs.x], 1), readout.joint[0], readout.joint[3]))
    alone = readout.alone_score(phi(states, readout.alone[0], readout.alone[3]))
    torch.testing.assert_close(network(batch).logits[0], torch.tensor([0, (joint * alone).mean().item()]))


def test_vdbfls_attention_sums_to_one_at_every_node():
    network, _, graphs = prepared("vdbfl", 9)
    _, (edges, attention) = network.layers[0](graphs.x, untyped_edges(graphs, True), return_attention_weights=True)
    torch.testing.assert_close(torch.zeros(9).index_add(0, edges[1], attention[:, 0]), torch.ones(9))


def test_vdbfl_convolves_every_layers_states():
    network, batch, graphs = prepared("vdbfl", 9, {"vdbfl.layers": 2})
    first = F.elu(network.layers[0](graphs.x, untyped_edges(graphs, True)))
    second = F.elu(network.layers[1](first, untyped_edges(graphs, True)))
    strongest = network.convolution(torch.cat([first, second], 1).T).relu().amax(1)
    torch.testing.assert_close(network(batch).pooled[0], network.dense(strongest).relu())


def test_gprgnn_starts_as_personalised_pagerank():
    from torch_geometric.nn import APPNP

    network, _, graphs = prepared("gprgnn", 9)
    wanted = APPNP(10, 0.1)(network.body.mlp(graphs.x), untyped_edges(graphs))
    torch.testing.assert_close(network.body(graphs.x, untyped_edges(graphs, True)), wanted)


@pytest.mark.parametrize(
    ("model", "layers", "options"), [("gcn", "GCN", {}), ("gat", "GAT", {"heads": 4, "act": "elu"})]
)
def test_edges_made_on_the_cpu_give_what_torch_geometric_gives_by_itself(model, layers, options):
    import torch_geometric

    network, batch, graphs = prepared(model, 30)
    stock = getattr(torch_geometric.nn, layers)(32, 32, 2, **options)
    stock.load_state_dict(network.body.state_dict())
    edges = torch_geometric.utils.coalesce(graphs.edge_index)
    assert untyped_edges(graphs).equal(edges)
    assert network.body(graphs.x, untyped_edges(graphs, True)).equal(stock(graphs.x, edges))
    torch.testing.assert_close(network(batch).pooled[0], stock(graphs.x, edges).relu().mean(0))


@pytest.mark.parametrize(("readout", "reduce"), [("mean", torch.mean), ("sum", torch.sum), ("max", torch.amax)])
def test_readouts(readout, reduce):
    network, batch, graphs = prepared("sage", 9, {"sage.readout": readout})
    states = network.body(graphs.x, untyped_edges(graphs)).relu()
    torch.testing.assert_close(network(batch).pooled[0], reduce(states, 0))
