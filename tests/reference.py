"""The statistics as NumPy gives them in float64, compared at the documented tolerances."""

import numpy as np


def reference_stats(leaf):
    leaf = np.asarray(leaf)
    x = np.abs(leaf.astype(np.complex128)) if leaf.dtype.kind == "c" else leaf.astype(np.float64)
    x = x.ravel() if x.size else np.zeros(1)
    with np.errstate(all="ignore"):
        return {
            "size": leaf.size,
            "norm": np.sqrt(np.sum(x * x)),
            "rms": np.sqrt(np.mean(x * x)),
            "mean": x.mean(),
            "std": x.std(),
            "mean_abs": np.abs(x).mean(),
            "max_abs": np.abs(x).max(),
            "min": x.min(),
            "max": x.max(),
            "zero_fraction": np.mean(x == 0) if leaf.size else 0.0,
            "nan_count": np.isnan(x).sum(),
            "inf_count": np.isinf(x).sum(),
        }


def assert_matches_numpy(stats, leaf):
    expected = reference_stats(leaf)
    scale = np.nan_to_num(expected["rms"], nan=0, posinf=0)
    for field, value in expected.items():
        found = np.asarray(getattr(stats, field), np.float64)
        # NumPy's own mean is rounded, which leaves a constant leaf a spread of about 1e-16.
        special = {"mean": (0, 1e-5 * scale), "std": (1e-3, 1e-12 * scale)}
        rtol, atol = special.get(field, (1e-5, 0))
        if field in ("size", "nan_count", "inf_count"):
            rtol = 0
        np.testing.assert_allclose(found, value, rtol=rtol, atol=atol, err_msg=field)
