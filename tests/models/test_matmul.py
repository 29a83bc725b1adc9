from itertools import product

import numpy as np
import pytest

from nextbar_models.nn.matmul import multiply, transpose


@pytest.mark.parametrize("transposed", [False, True])
def test_multiplies_every_shape_and_writes_nowhere_else(transposed):
    random = np.random.default_rng(0)
    for height, depth, width in product([1, 4, 5, 6, 7, 8, 14, 33], [1, 17], range(1, 70)):
        left = random.standard_normal((height + 1, depth), np.float32)
        right = random.standard_normal((depth, width), np.float32)
        room = np.full((height + 20, width), np.nan, np.float32)
        multiply(left.T.copy() if transposed else left, right, room[1:-19], transposed)
        np.testing.assert_allclose(room[1:-19], left[:-1] @ right, atol=1e-4)
        assert np.isnan(room[0]).all()
        assert np.isnan(room[-19:]).all()


@pytest.mark.parametrize(("count", "width"), [(8, 8), (64, 71), (13, 23), (5, 40), (40, 5)])
def test_the_chosen_rows_become_columns_and_nothing_else_is_written(count, width):
    random = np.random.default_rng(0)
    rows, chosen = random.standard_normal((90, width), np.float32), random.integers(90, size=count)
    room = np.zeros((width + 2, count), np.float32)
    transpose(rows, chosen, room[1:-1])
    np.testing.assert_array_equal(room, np.pad(rows[chosen].T, [(1, 1), (0, 0)]))
