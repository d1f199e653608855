import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, stats

from plantjax.augment import Augmenter, occlusion
from plantjax.augment.preprocessing import Preprocessing

SIDE, COUNT = 64, 1000


def mixed(**strengths):
    """Black images mixed with white ones, so that each pixel is the other's share."""
    augmenter = Augmenter(strengths, Preprocessing(SIDE, 1))
    black = jnp.zeros((COUNT, SIDE, SIDE, 1))
    images, shares = jax.jit(augmenter.mix)(jax.random.key(0), black, black + 1)
    np.testing.assert_allclose(np.mean(images, axis=(1, 2, 3)), shares, atol=1e-4)
    return np.asarray(images)[..., 0], np.asarray(shares)


def is_one_box(mask):
    return all(mask[box].all() for box in ndimage.find_objects(mask.astype(int)))


@pytest.mark.parametrize("alpha", [0.4, 2])
def test_mixup_blends_whole_images_by_a_beta_distribution(alpha):
    images, shares = mixed(mixup=alpha)
    assert np.ptp(images, axis=(1, 2)).max() == 0
    assert stats.kstest(shares, stats.beta(alpha, alpha).cdf).pvalue > 0.01


def test_cutmix_pastes_boxes_as_the_paper_draws_them():
    images, shares = mixed(cutmix=1)
    assert set(np.unique(images)) == {0, 1}
    assert all(map(is_one_box, images > 0))
    rng = np.random.default_rng(0)
    half, centres = np.sqrt(rng.random(10**4)) / 2, rng.random((2, 10**4))
    areas = ((centres + half).clip(0, 1) - (centres - half).clip(0, 1)).prod(axis=0)
    assert stats.ks_2samp(shares, areas).pvalue > 0.01


def test_with_both_each_image_gets_one_of_them():
    images, _ = mixed(mixup=1, cutmix=1)
    assert np.isin(images, (0, 1)).all(axis=(1, 2)).mean() == pytest.approx(0.5, abs=0.05)


def test_erasing_paints_one_box_in_the_mean_colour():
    image = np.random.default_rng(0).random((SIDE, SIDE, 3), np.float32) * np.float32(
        [[[1, 0.5, 0]]]
    )
    keys = jax.random.split(jax.random.key(0), COUNT)
    images = np.asarray(jax.jit(jax.vmap(lambda key: occlusion.erasing(key, 0.3, image)))(keys))
    erased = (images != image).any(axis=3)
    assert all(map(is_one_box, erased))
    np.testing.assert_allclose(images[erased] - image.mean(axis=(0, 1)), 0, atol=1e-4)
    areas = erased.mean(axis=(1, 2))
    assert (areas > 0).mean() == pytest.approx(0.3, abs=0.05)
    assert stats.kstest(areas[areas > 0], stats.uniform(0.02, 0.31).cdf).pvalue > 0.01
