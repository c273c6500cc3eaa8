from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import linalg, optimize, sparse

from rankfill import limits, norms
from rankfill.errors import ConvergenceWarning, InputError, LimitError

GROTHENDIECK_CONSTANT = 1.783
RANDOM = np.random.default_rng(0)
EXAMPLES = {
    "gaussian": RANDOM.normal(size=(9, 7)),
    "low rank": RANDOM.normal(size=(8, 2)) @ RANDOM.normal(size=(2, 12)),
    "signs": np.sign(RANDOM.normal(size=(10, 10))),
    "triangle": np.triu(np.ones((8, 8))),
    "uneven rows": RANDOM.normal(size=(7, 9)) * np.logspace(0, -4, 7)[:, None],
    "blocks and an empty row": linalg.block_diag(RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(3, 5)), [[0.0]]),
}
NORMS = [
    norms.max_norm,
    norms.grothendieck_norm,
    norms.two_to_infinity_norm,
    lambda matrix: norms.schatten_norm(matrix, 3),
    lambda matrix: norms.cut_norm(matrix).lower,
    lambda matrix: norms.infinity_to_one_norm(matrix).lower,
]

entries = st.integers(-40, 40).map(lambda number: number / 8)
shapes = array_shapes(min_dims=2, max_dims=2, max_side=7)
matrices = arrays(float, shapes, elements=entries, fill=st.nothing()) | arrays(float, shapes, elements=entries)
pairs = shapes.flatmap(lambda shape: arrays(float, (2, *shape), elements=entries, fill=st.nothing()))


def assert_rising(*values):
    assert np.all(np.array(values[:-1]) <= np.array(values[1:]) * (1 + 2e-5) + 1e-12), values


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_max_norm_matches_its_semidefinite_program(name):
    matrix = EXAMPLES[name]
    block = cp.Variable((sum(matrix.shape),) * 2, PSD=True)
    constraint = block[: len(matrix), len(matrix) :] == matrix
    truth = cp.Problem(cp.Minimize(cp.max(cp.diag(block))), [constraint]).solve(cp.CLARABEL)
    assert norms.max_norm(matrix) == pytest.approx(truth, rel=1e-5)
    for steps in (1, 4, 1000):
        bracket = norms.max_norm_bracket(matrix, max_iterations=steps)
        assert bracket.lower * (1 - 1e-7) <= truth <= bracket.upper * (1 + 1e-7)
        np.testing.assert_allclose(bracket.rows @ bracket.columns.T, matrix, atol=1e-7)
        longest = norms.two_to_infinity_norm(bracket.rows) * norms.two_to_infinity_norm(bracket.columns)
        assert longest == pytest.approx(bracket.upper)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_grothendieck_norm_matches_its_semidefinite_program(name):
    matrix = EXAMPLES[name]
    block = cp.Variable((sum(matrix.shape),) * 2, PSD=True)
    alignment = cp.sum(cp.multiply(matrix, block[: len(matrix), len(matrix) :]))
    truth = cp.Problem(cp.Maximize(alignment), [cp.diag(block) == 1]).solve(cp.CLARABEL)
    assert norms.grothendieck_norm(matrix) == pytest.approx(truth, rel=1e-5)
    for steps in (1, 4, 1000):
        bracket = norms.grothendieck_bracket(matrix, max_iterations=steps)
        assert bracket.lower * (1 - 1e-7) <= truth <= bracket.upper * (1 + 1e-7)
        np.testing.assert_allclose(np.linalg.norm(np.vstack([bracket.rows, bracket.columns]), axis=1), 1)
        assert np.sum(matrix * (bracket.rows @ bracket.columns.T)) == pytest.approx(bracket.lower)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("norm", "choices"), [(norms.infinity_to_one_norm, (-1, 1)), (norms.cut_norm, (0, 1))])
def test_signs_and_sets_against_brute_force(name, exact, norm, choices, monkeypatch):
    matrix = EXAMPLES[name]
    rows, columns = (np.array(list(product(choices, repeat=length))) for length in matrix.shape)
    truth = np.abs(rows @ matrix @ columns.T).max()
    if not exact:
        monkeypatch.setattr(limits, "EXACT_NORM_WORK", 0)
    bracket = norm(matrix)
    assert set(bracket.rows) | set(bracket.columns) <= set(choices)
    assert abs(bracket.rows @ matrix @ bracket.columns) == pytest.approx(bracket.lower)
    assert_rising(0.95 * truth, bracket.lower, truth, bracket.upper, GROTHENDIECK_CONSTANT * truth)
    assert not exact or (bracket.gap, bracket.lower) == (0, pytest.approx(truth))


def test_enumeration_spans_blocks_and_rounding_finds_planted_signs():
    for shape in [(300, 14), (60, 80)]:
        random = np.random.default_rng(1)
        planted = np.outer(*(random.choice([-1, 1], length) for length in shape)) * random.random(shape)
        bracket = norms.infinity_to_one_norm(planted)
        assert (bracket.lower, bracket.upper) == pytest.approx((np.abs(planted).sum(),) * 2)


def test_known_values():
    assert norms.max_norm(np.eye(6)) == pytest.approx(1)
    assert norms.max_norm(linalg.hadamard(16)) == pytest.approx(4)
    assert norms.infinity_to_one_norm([[1, 1], [1, -1]]).upper == 2
    assert norms.grothendieck_norm([[1, 1], [1, -1]]) == pytest.approx(8**0.5, rel=1e-5)
    assert norms.two_to_infinity_norm([[3, 4], [1, 0]]) == 5
    assert norms.schatten_norm(np.diag([3, 4, 5]), 3) == pytest.approx(6)
    assert norms.schatten_norm(np.diag([3, 4, 5]), 5000) == pytest.approx(5)


@given(matrices)
def test_entrywise_and_schatten_inequalities(matrix):
    root, rank = matrix.size**0.5, np.linalg.matrix_rank(matrix)
    total, largest = np.abs(matrix).sum(), np.abs(matrix).max()
    nuclear, frobenius, spectral = (norms.schatten_norm(matrix, p) for p in (1, 2, np.inf))
    assert [nuclear, frobenius, spectral] == pytest.approx([np.linalg.norm(matrix, kind) for kind in ("nuc", "fro", 2)])
    assert_rising(total / root, frobenius, total)
    assert_rising(largest, norms.two_to_infinity_norm(matrix), spectral, frobenius, root * largest)
    assert_rising(frobenius**2, total * largest)
    assert_rising(frobenius, nuclear, rank**0.5 * frobenius, rank * spectral)


@given(matrices)
def test_max_norm_inequalities(matrix):
    value, nuclear, largest = norms.max_norm(matrix), np.linalg.norm(matrix, "nuc"), np.abs(matrix).max()
    assert_rising(nuclear / matrix.size**0.5, value, nuclear)
    assert_rising(largest, value, np.linalg.matrix_rank(matrix) ** 0.5 * largest)


@given(matrices)
def test_grothendieck_and_cut_inequalities(matrix):
    value, spectral = norms.grothendieck_norm(matrix), np.linalg.norm(matrix, 2)
    signs, cut = norms.infinity_to_one_norm(matrix).lower, norms.cut_norm(matrix).lower
    assert_rising(spectral, value, matrix.size**0.5 * spectral)
    assert_rising(signs, value, GROTHENDIECK_CONSTANT * signs)
    assert_rising(cut, signs, 4 * cut)


@given(pairs, st.floats(1.01, 20))
def test_duality_products_and_the_triangle_inequality(pair, p):
    first, second = pair
    inner = abs(np.sum(first * second))
    assert_rising(inner, np.abs(first).sum() * np.abs(second).max())
    assert_rising(inner, norms.max_norm(first) * norms.grothendieck_norm(second))
    assert_rising(inner, norms.schatten_norm(first, p) * norms.schatten_norm(second, p / (p - 1)))
    for order in (2, np.inf):
        bound = norms.schatten_norm(first, np.inf) * norms.schatten_norm(second, order)
        assert_rising(norms.schatten_norm(first @ second.T, order), bound)
    for norm in NORMS:
        assert_rising(norm(first + second), norm(first) + norm(second))


@given(st.integers(0, 1000), st.integers(1, 6))
def test_mixtures_of_rank_one_sign_matrices_lie_in_the_max_norm_ball(seed, count):
    random = np.random.default_rng(seed)
    left, right = random.choice([-1, 1], (2, 8, count))
    assert_rising(norms.max_norm(left * random.dirichlet(np.ones(count)) @ right.T), 1)


@given(arrays(float, (4, 4), elements=entries, fill=st.nothing()))
def test_the_max_norm_ball_lies_within_grothendiecks_constant_of_the_sign_matrices_hull(matrix):
    signs = np.array(list(product((-1, 1), repeat=4)))
    corners = np.kron(signs, signs[:8])
    # The least multiple of the hull that holds the matrix.
    multiple = optimize.linprog(np.ones(len(corners)), A_eq=corners.T, b_eq=matrix.ravel()).fun
    assert_rising(norms.max_norm(matrix), multiple, GROTHENDIECK_CONSTANT * norms.max_norm(matrix))


@given(pairs)
def test_every_factorisation_bounds_the_max_and_nuclear_norms(pair):
    left, right = pair
    assert_rising(norms.max_norm(left @ right.T), norms.two_to_infinity_norm(left) * norms.two_to_infinity_norm(right))
    assert_rising(norms.schatten_norm(left @ right.T, 1), np.linalg.norm(left) * np.linalg.norm(right))


@pytest.mark.parametrize("norm", NORMS)
def test_scale_and_storage_do_not_matter(norm):
    matrix = EXAMPLES["blocks and an empty row"]
    for factor in (0, -1e-200, 1e200):
        assert norm(factor * matrix) == pytest.approx(abs(factor) * norm(matrix), rel=1e-5, abs=0)
    assert norm(sparse.csr_matrix(matrix)) == norm(matrix)


@pytest.mark.parametrize("norm", [norms.max_norm, norms.grothendieck_norm])
def test_stopping_short_warns_and_bad_tolerances_are_refused(norm):
    with pytest.warns(ConvergenceWarning, match="max_iterations"):
        norm(EXAMPLES["gaussian"], max_iterations=2)
    with pytest.raises(InputError, match="tol"):
        norm(np.eye(2), tol=0)


@pytest.mark.parametrize("storage", [np.asarray, sparse.coo_array, sparse.csc_matrix])
def test_unevenness(storage):
    assert norms.unevenness(storage(np.full((4, 6), 0.3))) == pytest.approx(1)
    mask = np.zeros((4, 9), bool)
    mask[0] = True
    assert norms.unevenness(storage(mask)) == norms.unevenness(storage(mask.T)) == pytest.approx(2)
    for bad in (mask * 5.0, mask * -1.0, mask * np.nan, mask & False):
        with pytest.raises(InputError):
            norms.unevenness(storage(bad))


def test_unevenness_keeps_a_huge_matrix_sparse():
    assert norms.unevenness(sparse.eye_array(200_000)) == pytest.approx(1)


@pytest.mark.parametrize("norm", [*NORMS, norms.unevenness])
def test_bad_matrices_are_refused(norm):
    masked = np.ma.masked_equal([[1, 0]], 0)
    for bad in ([1.0, 0.5], [[]], [[1, 0], [1]], [["a"]], [[1j]], [[np.nan]], [[np.inf]], masked, None):
        with pytest.raises(InputError):
            norm(bad)


@pytest.mark.parametrize("norm", NORMS)
def test_a_huge_matrix_is_refused_before_it_is_filled_in(norm):
    with pytest.raises(LimitError):
        norm(sparse.eye_array(200_000))


def test_a_schatten_order_below_one_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        norms.schatten_norm(np.eye(2), 0.5)
