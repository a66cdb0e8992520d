import copy

import pytest
import torch
from helpers import Counting, Linear
from torch import nn

from unperturb import UnperturbError, attacks
from unperturb.attacks import ATTACKS
from unperturb.specs import settings_of

QUICK = {"eps": 0.03, "steps": 15, "queries": 30, "searches": 2}
every_attack = pytest.mark.parametrize("name", ATTACKS)
pytestmark = pytest.mark.filterwarnings("ignore::unperturb.attacks.AttackFailed")


def having(*settings):
    names = [n for n, m in ATTACKS.items() if {*settings} <= settings_of(m.function).keys()]
    return pytest.mark.parametrize("name", names)


def run(name, model, images, labels, **settings):
    function = ATTACKS[name].function
    quick = {key: value for key, value in QUICK.items() if key in settings_of(function)}
    return function(model, images, labels, **quick | settings)


@every_attack
def test_the_callers_model_and_tensors_are_untouched(name):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout().eval(), nn.Flatten(), nn.Linear(192, 5))
    before = copy.deepcopy(model.state_dict())
    images, labels = torch.rand(4, 3, 8, 8, requires_grad=True), torch.arange(4)
    original = images.detach().clone()
    attacked = run(name, model, images, labels)
    assert [m.training for m in model] == [True, False, True, True]
    assert all(p.grad is None and p.requires_grad for p in (images, *model.parameters()))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(images, original) and not attacked.requires_grad


@every_attack
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(name, mode, linear):
    torch.manual_seed(1)
    expected = run(name, linear, linear.images, linear.labels)
    torch.manual_seed(1)
    with mode():
        attacked = run(name, linear, linear.images.clone(), linear.labels.clone())
    assert torch.equal(attacked, expected) and not torch.equal(attacked, linear.images)


@having("eps", "norm")
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_examples_stay_in_the_ball_and_the_range(name, norm):
    for _ in range(6):
        shape = (3, *torch.randint(1, 4, (1,)).tolist(), *torch.randint(1, 10, (2,)).tolist())
        images, eps = (2 * torch.rand(shape) - 0.5).clamp(0, 1), float(torch.rand(()) ** 2)
        model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 3))
        attacked = run(name, model, images, model(images).argmax(1), eps=eps, norm=norm)
        size = (attacked - images).flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
        assert size.max() <= eps + 1e-6 and attacked.min() >= 0 and attacked.max() <= 1


@having("targeted")
def test_targeted_attacks_reach_their_target(name, linear):
    targets = (linear.labels + 3) % 10
    more = {"square": {"queries": 400}, "carlini_wagner": {"steps": 200}}.get(name, {})
    for norm in [{}] if name == "carlini_wagner" else [{"eps": 0.2}, {"eps": 2.0, "norm": "l2"}]:
        attacked = run(name, linear, linear.images, targets, targeted=True, **norm | more)
        assert (linear(attacked).argmax(1) == targets).float().mean() > 0.9


@having("early_stop")
def test_finished_images_are_dropped(name, linear):
    model = Counting(linear)
    run(name, model, linear.images, linear.labels, eps=0.01, early_stop=True)
    assert model.seen[0] == 40 and 0 < model.seen[-1] < 35


@every_attack
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: (x - 0.5) / 0.2, "normalised"),
        (lambda x: x * 255, "divide by 255"),
        (lambda x: (x * 255).byte(), "Divide 8-bit"),
        (lambda x: x.permute(0, 2, 3, 1), "channels last"),
        (lambda x: x * torch.nan, "NaN"),
        (lambda x: x[0], "one image"),
        (lambda x: x[:3], "one for each image"),
    ],
)
def test_bad_images_get_their_cause_named(name, spoil, cause, linear):
    with pytest.raises(UnperturbError, match=cause):
        run(name, linear, spoil(linear.images), linear.labels)


@every_attack
def test_rounding_slack_and_empty_batches_are_accepted(name, linear):
    linear.images[:, 0, 0, :2] = torch.tensor([-3e-8, 1 + 2e-7])
    attacked = run(name, linear, linear.images, linear.labels)
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert run(name, linear, linear.images[:0], linear.labels[:0]).shape == (0, 3, 8, 8)


@having("eps")
def test_a_bare_8_is_refused_with_a_hint(name, linear):
    with pytest.raises(UnperturbError, match="8/255"):
        run(name, linear, linear.images, linear.labels, eps=8)


def test_a_label_beyond_the_classes_is_named(linear):
    with pytest.raises(UnperturbError, match="10 classes"):
        attacks.fgsm(linear, linear.images, linear.labels + 10, eps=0.1)


@pytest.mark.parametrize("attack", [attacks.deepfool, attacks.carlini_wagner])
def test_failure_is_explicit_and_never_distance_zero(attack, linear):
    linear.offset = 1000 * torch.eye(10)[0]
    labels = torch.zeros(40, dtype=torch.long)
    with pytest.warns(attacks.AttackFailed, match="40 of 40"):
        attacked = attack(linear, linear.images, labels, steps=5)
    verdict = attacks.verify(linear, linear.images, attacked, labels)
    assert not verdict.success.any() and verdict.distance.isinf().all()


def test_verify_refuses_an_example_outside_the_ball(linear):
    with pytest.raises(UnperturbError, match="beyond eps"):
        attacks.verify(
            linear, linear.images, linear.images + 0.1, linear.labels, eps=0.09, norm="linf"
        )


def test_a_very_sure_model_does_not_stop_the_gradient():
    model = Linear(classes=2)
    expected = attacks.fgsm(model, model.images, model.labels, eps=0.05)
    assert torch.equal(
        attacks.fgsm(lambda x: 1e5 * model(x), model.images, model.labels, eps=0.05), expected
    )
