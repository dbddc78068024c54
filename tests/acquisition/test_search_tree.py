"""The search tree's frontier, with many skills."""

import numpy as np

from asa_garage.acquisition.search.novelty import NoveltyGrid
from asa_garage.acquisition.search.tree import Node, SearchTree
from asa_garage.policies.normalizer import Normalizer


def test_edges_are_popped_in_priority_order_from_one_frontier_entry_per_node():
    nodes = [Node(None, 0, np.float32([x]), 0, 0.0, None) for x in (0, 5)]
    tree = SearchTree(NoveltyGrid(Normalizer.identity(1), np.ones(1)), nodes[0], {})
    surprisals = np.random.default_rng(0).integers(9, size=(2, 1000)).astype(np.float32)
    for node, row in zip(nodes, surprisals, strict=True):
        tree.add_node(node, 0.0, row)
    assert len(tree._frontier) == 2
    expected = sorted(
        (node.cost + float(surprisal), node_index, skill_index)
        for node_index, node in enumerate(nodes)
        for skill_index, surprisal in enumerate(surprisals[node_index])
    )
    actual = [(nodes.index(node), index) for node, index, _ in iter(tree.pop_edge, None)]
    assert actual == [entry[1:] for entry in expected]
    assert not tree.is_revisit_likely(nodes[0])
