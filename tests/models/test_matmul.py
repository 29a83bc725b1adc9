from itertools import product

import numpy as np
import pytest

from nextbar_models.nn.matmul import multiply


@pytest.mark.parametrize("transposed", [False, True])
def test_multiplies_every_shape_and_writes_nowhere_else(transposed):
    random = np.random.default_rng(0)
    for height, depth, width in product([1, 5, 6, 7, 33], [1, 17], range(1, 70)):
        left = random.standard_normal((height + 1, depth), np.float32)
        right = random.standard_normal((depth, width), np.float32)
        room = np.full((height + 20, width), np.nan, np.float32)
        multiply(left.T.copy() if transposed else left, right, room[1:-19], transposed)
        np.testing.assert_allclose(room[1:-19], left[:-1] @ right, atol=1e-4)
        assert np.isnan(room[0]).all()
        assert np.isnan(room[-19:]).all()
