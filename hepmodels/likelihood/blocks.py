"""Groups the per-bin parameters so that no bin depends on two groups."""

from itertools import accumulate

import numpy as np

from hepmodels.kernels.arrays import AdditiveMcStatTerms, Blocks, Cells


def find_blocks(
    cells: Cells,
    additive_terms: AdditiveMcStatTerms,
    bin_count: int,
    global_count: int,
    parameter_count: int,
) -> Blocks:
    """Find the connected components of the graph that joins each per-bin parameter to its bins."""
    parent = list(range(parameter_count))

    def find_representative(parameter: int) -> int:
        while parent[parameter] != parameter:
            parent[parameter] = parameter = parent[parent[parameter]]
        return parameter

    gamma_bins = cells.row.repeat(cells.gamma_start[1:] - cells.gamma_start[:-1])
    parameter_of_bin: dict[int, int] = {}
    for bin_, parameter in zip(
        gamma_bins.tolist() + additive_terms.bin.tolist(),
        cells.gamma_parameter.tolist() + additive_terms.parameter.tolist(),
        strict=True,
    ):
        parent[find_representative(parameter)] = find_representative(
            parameter_of_bin.setdefault(bin_, parameter)
        )

    members: dict[int, list[int]] = {}
    for parameter in range(global_count, parameter_count):
        members.setdefault(find_representative(parameter), []).append(parameter)
    block_of_representative = {member: block for block, member in enumerate(members)}
    order = np.array([member for block in members.values() for member in block], dtype=np.int64)
    packed_index = np.full(parameter_count, -1)
    packed_index[order] = np.arange(len(order))
    block_of_bin = [-1] * bin_count
    for bin_, parameter in parameter_of_bin.items():
        block_of_bin[bin_] = block_of_representative[find_representative(parameter)]
    start = list(accumulate(map(len, members.values()), initial=0))
    column = [index for block in members.values() for index in range(len(block))]
    return Blocks(
        np.array(start),
        order,
        packed_index,
        np.array(column, dtype=np.int64),
        np.array(block_of_bin),
    )
