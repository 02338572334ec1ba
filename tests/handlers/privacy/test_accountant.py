"""Epsilon against references that share no code with opacus."""

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats

from fedvul.handlers.privacy.accountant import epsilon_of, noise_for
from fedvul.handlers.privacy.randomness import Randomness


def exact_gaussian_epsilon(noise, steps, delta):
    """Balle and Wang (2018): Gaussian releases compose to one, whose privacy curve has a closed form."""
    mu = steps**0.5 / noise

    def excess(epsilon):
        tail = np.exp(epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu))
        return stats.norm.cdf(mu / 2 - epsilon / mu) - tail - delta

    return optimize.brentq(excess, 0, 1000)


def integrated_epsilon(noise, rate, steps, delta):
    """The Renyi divergence of the sampled Gaussian by quadrature, converted as by Canonne et al. (2020)."""
    orders = np.geomspace(1.2, 200, 300)[:, None]
    x, step = np.linspace(-20 * noise, 200 + 20 * noise, 8001, retstep=True)
    ratio = np.logaddexp(np.log1p(-rate), np.log(rate) + (2 * x - 1) / (2 * noise**2))
    moment = special.logsumexp(stats.norm.logpdf(x, scale=noise) + orders * ratio, axis=1, keepdims=True) + np.log(step)
    return ((steps * moment - np.log(delta * orders)) / (orders - 1) + np.log1p(-1 / orders)).min()


@pytest.mark.parametrize(
    ("noise", "rate", "steps"), [(1.1, 256 / 60000, 14062), (0.8, 0.015, 2000), (4, 0.1, 100), (12, 0.25, 120)]
)
def test_sampled_epsilon_agrees_with_quadrature(noise, rate, steps):
    assert epsilon_of(noise, rate, steps, 1e-5) == pytest.approx(integrated_epsilon(noise, rate, steps, 1e-5), rel=5e-3)


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 50])
def test_unsampled_epsilon_is_never_below_the_exact_one_and_close_to_it(epsilon):
    exact = exact_gaussian_epsilon(noise_for(epsilon, 1e-5, 1.0, 30), 30, 1e-5)
    assert 0.88 * epsilon < exact <= epsilon


@pytest.mark.parametrize("epsilon", [1, 8])
def test_the_noise_is_the_least_that_keeps_to_the_budget(epsilon):
    noise = noise_for(epsilon, 1e-5, 0.05, 400)
    assert epsilon_of(noise, 0.05, 400, 1e-5) <= epsilon < epsilon_of(noise / 1.002, 0.05, 400, 1e-5)


@pytest.mark.parametrize("seed", [None, 1])
def test_noise_is_gaussian_and_samples_are_poisson(seed):
    source = Randomness(seed)
    noise = source.noisy({"w": torch.ones(200, 500)}, 3.0)["w"].flatten()
    assert stats.kstest(noise.numpy(), stats.norm(1, 3).cdf).pvalue > 1e-9
    sizes = np.array([len(source.sample(100, 0.2)) for _ in range(2000)])
    assert sizes.mean() == pytest.approx(20, abs=0.6) and sizes.var() == pytest.approx(16, abs=3.5)


def test_the_systems_noise_ignores_every_seed():
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        return Randomness(None).noisy({"w": torch.zeros(8)}, 1.0)["w"], Randomness(None).sample(200, 0.5).tolist()

    first, second = draw(), draw()
    assert not torch.equal(first[0], second[0]) and first[1] != second[1]
