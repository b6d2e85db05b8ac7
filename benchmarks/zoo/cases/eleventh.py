"""A tabular ResNet, TransE, tomography, a crane controller, DINO and an ordered logit."""

from benchmarks.zoo.cases.labels import quiet, severe
from benchmarks.zoo.tasks.applied import (
    claims_resnet,
    crane,
    dino,
    ordered_logit,
    tomography,
    transe,
)

HEALTHY = {
    "claims": claims_resnet(steps=1200),
    "claims, short": claims_resnet(steps=400, rate=1e-2, decay_steps=450.0, seed=1),
    "claims, recipe": claims_resnet(
        steps=2000,
        rate=5e-3,
        warm_up=200.0,
        decay_steps=2000.0,
        weight_decay=0.05,
        clip=1.0,
        seed=2,
    ),
    "claims, gentle": claims_resnet(steps=4000, rate=3e-4, seed=3),
    "claims, zero branches": claims_resnet(steps=1500, branch_gain=0.0, gain=1.4, seed=4),
    "claims, noisy": claims_resnet(
        steps=1400, noise=0.35, weight_decay=0.1, decay_steps=1600.0, seed=5
    ),
    "claims, restarts": claims_resnet(
        steps=2100, rate=8e-3, decay_steps=700.0, restart_every=700.0, branch_gain=1.0, seed=6
    ),
    "claims, bold": claims_resnet(steps=2500, rate=0.02, warm_up=100.0, weight_decay=0.01, seed=7),
    "claims, momentum": claims_resnet(
        steps=2500, optimizer="momentum", rate=0.01, weight_decay=1e-4, seed=8
    ),
    "claims, momentum, stepped": claims_resnet(
        steps=2400,
        optimizer="momentum",
        rate=0.05,
        clip=1.0,
        jump_at=1600.0,
        jump=0.1,
        noise=0.2,
        seed=9,
    ),
    "transe": transe(steps=1000),
    "transe, short": transe(steps=200, rate=0.05, seed=1),
    "transe, gentle": transe(steps=4000, rate=1e-3, scale=0.5, seed=2),
    "transe, long past convergence": transe(steps=4000, rate=0.02, seed=3),
    "transe, false facts": transe(
        steps=1500, rate=0.02, false_facts=0.125, decay_steps=1500.0, weight_decay=0.01, seed=4
    ),
    "transe, small table": transe(
        steps=800, scale=0.02, warm_up=80.0, sharpness=4.0, clip=1.0, seed=5
    ),
    "transe, adagrad": transe(steps=1500, optimizer="adagrad", rate=0.5, seed=6),
    "transe, adagrad, summed": transe(
        steps=700, optimizer="adagrad", rate=0.2, loss_scale=32.0, scale=0.1, seed=7
    ),
    "transe, sgd": transe(steps=2000, optimizer="sgd", rate=0.5, clip=5.0, seed=8),
    "transe, sgd, summed": transe(
        steps=1200,
        optimizer="sgd",
        rate=0.05,
        loss_scale=32.0,
        decay_steps=1200.0,
        weight_decay=1e-3,
        seed=9,
    ),
    "tomography": tomography(steps=1000),
    "tomography, short": tomography(steps=150, rate=0.03, seed=1),
    "tomography, long": tomography(steps=4000, rate=5e-3, noise=0.0, seed=2),
    "tomography, gentle": tomography(steps=2500, rate=5e-4, seed=3),
    "tomography, low dose": tomography(steps=500, noise=0.08, weight_decay=0.05, seed=4),
    "tomography, annealed": tomography(
        steps=1500, rate=0.05, warm_up=100.0, decay_steps=1500.0, seed=5
    ),
    "tomography, summed": tomography(
        steps=1200, loss_scale=112.0, jump_at=800.0, jump=0.2, gain=1.4, seed=6
    ),
    "tomography, restarts": tomography(
        steps=1600, rate=0.02, decay_steps=400.0, restart_every=400.0, head_gain=0.3, seed=7
    ),
    "tomography, momentum": tomography(steps=1500, optimizer="momentum", rate=0.01, seed=8),
    "tomography, momentum, clipped": tomography(
        steps=800, optimizer="momentum", rate=0.03, clip=1.0, weight_decay=1e-4, noise=0.05, seed=9
    ),
    "crane": crane(steps=600),
    "crane, short": crane(steps=120, rate=1e-2, seed=1),
    "crane, gentle": crane(steps=2500, rate=2e-4, seed=2),
    "crane, long past convergence": crane(steps=4000, rate=2e-3, clip=1.0, seed=3),
    "crane, gusty": crane(steps=1000, gusts=0.5, gain=1.4, seed=4),
    "crane, recipe": crane(
        steps=800, rate=1e-2, warm_up=80.0, decay_steps=800.0, weight_decay=0.01, clip=1.0, seed=5
    ),
    "crane, summed": crane(steps=700, rate=1e-3, loss_scale=24.0, head_gain=0.0, clip=10.0, seed=6),
    "crane, stepped": crane(
        steps=1500, rate=5e-3, jump_at=500.0, jump=0.1, head_gain=1.0, gusts=0.2, seed=7
    ),
    "crane, sgd": crane(steps=1500, optimizer="sgd", rate=0.03, clip=2.0, seed=8),
    "crane, sgd, annealed": crane(
        steps=900,
        optimizer="sgd",
        rate=0.1,
        clip=1.0,
        decay_steps=1000.0,
        weight_decay=1e-4,
        gusts=0.2,
        seed=9,
    ),
    "dino": dino(steps=1200),
    "dino, short": dino(steps=500, rate=5e-3, warm_up=50.0, teacher_momentum=0.98, seed=1),
    "dino, recipe": dino(
        steps=2000,
        rate=5e-3,
        warm_up=200.0,
        decay_steps=2000.0,
        weight_decay=0.04,
        clip=3.0,
        seed=2,
    ),
    "dino, gentle": dino(steps=3500, rate=5e-4, seed=3),
    "dino, slow teacher": dino(steps=4000, rate=2e-3, teacher_momentum=0.99, seed=4),
    "dino, softer teacher": dino(steps=1500, teacher_temperature=0.06, weight_decay=0.1, seed=5),
    "dino, prototypes frozen": dino(steps=1500, group_is="frozen", teacher_momentum=0.99, seed=6),
    "dino, restarts": dino(
        steps=1800, rate=6e-3, decay_steps=600.0, restart_every=600.0, teacher_momentum=0.99, seed=7
    ),
    "dino, momentum": dino(steps=1500, optimizer="momentum", rate=0.01, weight_decay=1e-4, seed=8),
    "dino, momentum, annealed": dino(
        steps=2500,
        optimizer="momentum",
        rate=0.03,
        warm_up=100.0,
        decay_steps=2500.0,
        clip=3.0,
        teacher_momentum=0.99,
        seed=9,
    ),
    "ordered logit": ordered_logit(steps=500),
    "ordered logit, short": ordered_logit(steps=100, rate=0.1, scale=0.0, seed=1),
    "ordered logit, long past convergence": ordered_logit(steps=4000, rate=0.05, seed=2),
    "ordered logit, resumed": ordered_logit(steps=300, rate=3e-3, resumed=1.0, seed=3),
    "ordered logit, summed": ordered_logit(
        steps=800, loss_scale=700.0, rate=0.05, decay_steps=800.0, scale=0.3, seed=4
    ),
    "ordered logit, mini-batch": ordered_logit(steps=2500, batch=32, rate=5e-3, seed=5),
    "ordered logit, mini-batch, recipe": ordered_logit(
        steps=1000, batch=32, warm_up=50.0, decay_steps=1000.0, clip=1.0, weight_decay=0.01, seed=6
    ),
    "ordered logit, sgd": ordered_logit(steps=1000, optimizer="sgd", rate=0.3, seed=7),
    "ordered logit, sgd, summed": ordered_logit(
        steps=400, optimizer="sgd", rate=1e-3, loss_scale=700.0, seed=8
    ),
    "ordered logit, sgd, ridge": ordered_logit(
        steps=3000, optimizer="sgd", rate=0.1, weight_decay=1e-3, jump_at=2000.0, jump=0.3, seed=9
    ),
}

FAULTY = {
    "claims, momentum at 3": severe(
        "update_too_large exploding nonfinite", "claims, momentum", rate=3.0
    ),
    "claims, rate jumps": severe("update_too_large", "claims", jump_at=800.0, jump=1000.0),
    "claims, momentum at 1e-7": severe("update_too_small", "claims, momentum", rate=1e-7),
    "claims, updates subtracted": severe("optimizer", "claims, recipe", applied=-1.0),
    "transe, sgd at 1e-4": severe("update_too_small", "transe, sgd", rate=1e-4),
    "transe, bfloat16": severe("update_lost", "transe, gentle", dtype="bfloat16"),
    "transe, norm of zero": severe("nonfinite", "transe", scale=0.0, floor=0.0),
    "transe, updates dropped": severe("optimizer", "transe, adagrad", applied=0.0),
    "tomography, rate jumps": severe("update_too_large", "tomography", jump_at=700.0, jump=1000.0),
    "tomography, zero weights": severe(
        "no_gradient symmetry dead_units", "tomography, low dose", gain=0.0
    ),
    "tomography, huge head": severe("saturated exploding", "tomography, gentle", head_gain=300.0),
    "tomography, sign flipped": severe("optimizer", "tomography, momentum", rate=-0.01),
    "crane at 3": severe("update_too_large saturated", "crane", rate=3.0),
    "crane, biases of -6": severe("dead_units no_gradient", "crane, recipe", bias=-6.0),
    "crane, tiny weights": severe("vanishing", "crane, sgd", gain=1e-4, head_gain=1e-4),
    "crane, huge weights": severe("saturated exploding", "crane, gentle", gain=50.0),
    "dino at 1e-7": severe("update_too_small", "dino", rate=1e-7),
    "dino at 3": severe("update_too_large", "dino, softer teacher", rate=3.0),
    "dino, backbone detached": severe("no_gradient", "dino, momentum", detached=True),
    "dino, teacher temperature of 0": severe("nonfinite", "dino, short", teacher_temperature=0.0),
    "ordered logit, cutpoints reversed": severe("nonfinite", "ordered logit", gap=-1.0),
    "ordered logit, summed at the mean's rate": severe(
        "update_too_large exploding nonfinite", "ordered logit, sgd", loss_scale=700.0
    ),
    "ordered logit, sign flipped": severe("optimizer", "ordered logit, mini-batch", rate=-5e-3),
    "ordered logit, huge coefficients": severe(
        "saturated exploding", "ordered logit, sgd, ridge", scale=100.0
    ),
    "claims, constant blocks": quiet("symmetry", "claims, recipe", alike=1.0),
    "claims, decay of 0.2": quiet("weight_decay", "claims, momentum", weight_decay=0.2),
    "claims, stem masked": quiet("optimizer", "claims, gentle", group_is="masked"),
    "transe, eps of 1": quiet("epsilon", "transe", eps=1.0),
    "transe, entities slow": quiet("update_too_small", "transe, short", group_rate=0.01),
    "transe, clip of 0.005": quiet("update_too_small", "transe, sgd", clip=5e-3),
    "tomography, constant weights": quiet("symmetry", "tomography, annealed", alike=1.0),
    "tomography, schedule ends early": quiet(
        "update_too_small", "tomography, gentle", decay_steps=100.0
    ),
    "tomography, decay of 10": quiet("weight_decay", "tomography, low dose", weight_decay=10.0),
    "crane, warm-up too long": quiet("update_too_small", "crane, short", warm_up=1e4),
    "crane, motor too fast": quiet("update_too_large", "crane, stepped", group_rate=300.0),
    "crane, most units dead": quiet("dead_units", "crane, gentle", bias=-0.9),
    "dino, uncentred": quiet("collapse", "dino, recipe", centring=0.0),
    "dino, teacher not sharpened": quiet("collapse", "dino", teacher_temperature=0.2),
    "dino, frozen prototypes decay": quiet(
        "optimizer weight_decay", "dino, prototypes frozen", weight_decay=5.0
    ),
    "ordered logit at 5e-4": quiet("update_too_small", "ordered logit", rate=5e-4),
    "ordered logit, decay of 3": quiet(
        "weight_decay", "ordered logit, mini-batch, recipe", weight_decay=3.0
    ),
    "ordered logit, eps of 3": quiet("epsilon", "ordered logit, mini-batch", eps=3.0),
}
