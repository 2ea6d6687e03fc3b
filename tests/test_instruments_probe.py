"""The probe fitter, and probes by layer."""

import pytest
import torch

import hypotest as ht


@pytest.mark.parametrize("examples", [12, 200])
def test_a_probe_is_ridge_regression_on_each_label_set(examples):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(examples, 20, generator=generator) + 5
    labels = torch.rand(3, examples, generator=generator) > 0.5
    probe = ht.instruments.fit_probe(x, labels, penalty=0.5)
    residuals = probe.scores(x) - (2.0 * labels - 1)
    ridge = 0.5 * examples * x.var(0, correction=0).mean()
    assert (residuals @ x + ridge * probe.weight).abs().max() < 1e-2
    assert residuals.sum(-1).abs().max() < 1e-3
    torch.testing.assert_close(ht.instruments.fit_probe(x, labels[1], penalty=0.5).weight, probe.weight[1])


@pytest.mark.parametrize(("labels", "message"), [([0, 1], "labels"), ([0, 1, 2], "0 and 1")])
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ht.InputError, match=message):
        ht.instruments.fit_probe(torch.eye(3), labels)
