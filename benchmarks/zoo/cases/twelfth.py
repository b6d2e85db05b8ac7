"""Spot detection, taxi fares, mirrored digits, Wythoff's game, spin sampling and drug kinetics."""

from benchmarks.zoo.cases.labels import quiet, severe
from benchmarks.zoo.tasks.case_studies import (
    drug_kinetics,
    mirror_reader,
    spin_sampler,
    spot_detector,
    taxi_fares,
    wythoff,
)

HEALTHY = {
    "spot detector": spot_detector(steps=1200),
    "spot detector, short": spot_detector(steps=400, rate=8e-3, decay_steps=450.0, seed=1),
    "spot detector, recipe": spot_detector(
        steps=2000,
        rate=5e-3,
        warm_up=200.0,
        decay_steps=2000.0,
        weight_decay=0.05,
        clip=1.0,
        seed=2,
    ),
    "spot detector, gentle": spot_detector(steps=3000, rate=5e-4, prior=-4.6, seed=3),
    "spot detector, loose boxes": spot_detector(steps=2000, jitter=0.3, decay_steps=2200.0, seed=4),
    "spot detector, boxes weighted": spot_detector(
        steps=1000, rate=2e-3, box_weight=5.0, gain=1.0, prior=0.0, seed=5
    ),
    "spot detector, restarts": spot_detector(
        steps=1800, rate=6e-3, decay_steps=600.0, restart_every=600.0, seed=6
    ),
    "spot detector, momentum": spot_detector(
        steps=2000, optimizer="momentum", rate=0.02, weight_decay=1e-4, seed=7
    ),
    "spot detector, momentum, stepped": spot_detector(
        steps=2400,
        optimizer="momentum",
        rate=0.04,
        warm_up=100.0,
        jump_at=1600.0,
        jump=0.1,
        clip=5.0,
        seed=8,
    ),
    "spot detector, momentum, per cell": spot_detector(
        steps=2500, optimizer="momentum", rate=0.1, least_count=54.0, seed=9
    ),
    "taxi fares": taxi_fares(steps=2000, rate=1e-3),
    "taxi fares, short": taxi_fares(steps=600, rate=0.03, decay_steps=700.0, seed=1),
    "taxi fares at 0.01": taxi_fares(steps=1500, rate=0.01, seed=2),
    "taxi fares, many epochs": taxi_fares(steps=4000, seed=3),
    "taxi fares, dropout": taxi_fares(steps=2500, dropout=0.2, seed=4),
    "taxi fares, absolute error": taxi_fares(steps=1500, absolute=1.0, std=0.2, seed=5),
    "taxi fares, unit weights": taxi_fares(steps=3000, rate=0.01, std=1.0, seed=6),
    "taxi fares, small weights, summed": taxi_fares(
        steps=2500, std=0.01, loss_scale=32.0, weight_decay=0.01, seed=7
    ),
    "taxi fares, sgd": taxi_fares(steps=3000, optimizer="sgd", rate=3e-3, seed=8),
    "taxi fares, sgd, stepped": taxi_fares(
        steps=2000, optimizer="sgd", rate=0.01, jump_at=1200.0, jump=0.1, clip=20.0, seed=9
    ),
    "mirror reader": mirror_reader(steps=800),
    "mirror reader, short": mirror_reader(
        steps=150, rate=5e-3, warm_up=10.0, decay_steps=180.0, seed=1
    ),
    "mirror reader, gentle": mirror_reader(steps=3000, rate=1e-4, seed=2),
    "mirror reader, recipe": mirror_reader(
        steps=1200,
        rate=2e-3,
        warm_up=100.0,
        decay_steps=1200.0,
        weight_decay=0.1,
        clip=1.0,
        smooth=0.1,
        seed=3,
    ),
    "mirror reader, new head": mirror_reader(steps=1000, new_head=1.0, seed=4),
    "mirror reader, embedding slower": mirror_reader(
        steps=1200, rate=3e-3, group_rate=0.1, new_head=1.0, seed=5
    ),
    "mirror reader, memorised": mirror_reader(steps=3000, rate=2e-3, weight_decay=0.01, seed=6),
    "mirror reader, embedding frozen": mirror_reader(
        steps=2000, rate=3e-3, group_is="frozen", decay_steps=2400.0, seed=7
    ),
    "mirror reader, momentum": mirror_reader(
        steps=1000, optimizer="momentum", rate=3e-3, weight_decay=5e-4, seed=8
    ),
    "mirror reader, momentum, clipped": mirror_reader(
        steps=600, optimizer="momentum", rate=0.02, clip=1.0, decay_steps=600.0, smooth=0.05, seed=9
    ),
    "wythoff": wythoff(steps=1000),
    "wythoff, short": wythoff(steps=300, rate=0.015, seed=1),
    "wythoff, gentle": wythoff(steps=3000, rate=6e-4, eps=1e-5, seed=2),
    "wythoff, all positions": wythoff(steps=700, rate=5e-3, visited=1.0, seed=3),
    "wythoff, few positions": wythoff(steps=2000, visited=0.15, clip=1.0, seed=4),
    "wythoff, soft search": wythoff(steps=1500, temperature=0.5, value_weight=0.5, seed=5),
    "wythoff, solved early": wythoff(steps=3000, rate=8e-3, temperature=0.05, seed=6),
    "wythoff, annealed": wythoff(
        steps=1200, rate=0.01, warm_up=60.0, decay_steps=1200.0, weight_decay=0.05, seed=7
    ),
    "wythoff, momentum": wythoff(
        steps=1500, optimizer="momentum", rate=0.03, weight_decay=1e-4, seed=8
    ),
    "wythoff, momentum, stepped": wythoff(
        steps=2000, optimizer="momentum", rate=0.05, jump_at=1200.0, jump=0.1, clip=1.0, seed=9
    ),
    "spin network": spin_sampler(steps=1000),
    "spin network, short": spin_sampler(steps=300, rate=0.01, seed=1),
    "spin network, gentle": spin_sampler(steps=3000, rate=5e-4, group_rate=100.0, seed=2),
    "spin network, on policy": spin_sampler(steps=1500, explore=0.0, seed=3),
    "spin network, off policy": spin_sampler(steps=2000, explore=1.0, gain=1.4, seed=4),
    "spin network, one rate": spin_sampler(steps=2500, rate=5e-3, group_rate=1.0, seed=5),
    "spin network, large rewards": spin_sampler(
        steps=1500, rate=2e-3, reward_shift=20.0, group_rate=50.0, clip=10.0, seed=6
    ),
    "spin network, annealed": spin_sampler(
        steps=3000, rate=0.01, warm_up=100.0, decay_steps=3000.0, weight_decay=1e-3, seed=7
    ),
    "spin network, rmsprop": spin_sampler(steps=2000, optimizer="rmsprop", rate=1e-3, seed=8),
    "spin network, rmsprop, restarts": spin_sampler(
        steps=1500,
        optimizer="rmsprop",
        rate=4e-3,
        decay_steps=500.0,
        restart_every=500.0,
        explore=0.3,
        seed=9,
    ),
    "drug kinetics": drug_kinetics(steps=600),
    "drug kinetics, short": drug_kinetics(steps=120, rate=0.08, seed=1),
    "drug kinetics, far past convergence": drug_kinetics(steps=4000, rate=0.01, seed=2),
    "drug kinetics, gentle": drug_kinetics(steps=3000, rate=1.5e-3, seed=3),
    "drug kinetics, summed": drug_kinetics(
        steps=800, rate=0.05, loss_scale=288.0, decay_steps=800.0, seed=4
    ),
    "drug kinetics, resumed": drug_kinetics(steps=500, rate=5e-3, resumed=1.0, guess=0.0, seed=5),
    "drug kinetics, noisy assays": drug_kinetics(
        steps=1000, noise=0.3, warm_up=50.0, clip=1.0, seed=6
    ),
    "drug kinetics, precise assays": drug_kinetics(
        steps=1500, rate=0.03, noise=0.03, jump_at=1000.0, jump=0.1, seed=7
    ),
    "drug kinetics, sgd": drug_kinetics(steps=3000, optimizer="sgd", rate=4e-3, seed=8),
    "drug kinetics, sgd, clipped": drug_kinetics(
        steps=1500, optimizer="sgd", rate=0.05, clip=1.0, decay_steps=1500.0, seed=9
    ),
}

FAULTY = {
    "spot detector, sign flipped": severe("optimizer", "spot detector", rate=-3e-3),
    "spot detector, biases of -10": severe(
        "dead_units no_gradient", "spot detector, gentle", bias=-10.0
    ),
    "spot detector, tiny weights": severe("vanishing", "spot detector, momentum", gain=1e-4),
    "spot detector, rate jumps": severe(
        "update_too_large", "spot detector", jump_at=700.0, jump=300.0
    ),
    "taxi fares, a blank fare": severe("nonfinite", "taxi fares", blank_row=1717.0),
    "taxi fares, sgd at 0.5": severe(
        "update_too_large exploding nonfinite", "taxi fares, sgd", rate=0.5
    ),
    "taxi fares, zero weights": severe(
        "no_gradient symmetry dead_units", "taxi fares at 0.01", std=0.0
    ),
    "taxi fares, updates dropped": severe("optimizer", "taxi fares, dropout", applied=0.0),
    "mirror reader, bfloat16": severe("update_lost", "mirror reader, gentle", dtype="bfloat16"),
    "mirror reader at 2": severe("update_too_large", "mirror reader", rate=2.0),
    "mirror reader at 1e-7": severe("update_too_small", "mirror reader, new head", rate=1e-7),
    "mirror reader, updates subtracted": severe(
        "optimizer", "mirror reader, momentum", applied=-1.0
    ),
    "wythoff, zero temperature": severe("nonfinite", "wythoff, solved early", temperature=0.0),
    "wythoff, policy detached": severe("no_gradient", "wythoff, gentle", cut=1.0),
    "wythoff, rate jumps": severe(
        "update_too_large", "wythoff, few positions", jump_at=1200.0, jump=1000.0
    ),
    "wythoff, momentum at 1e-6": severe("update_too_small", "wythoff, momentum", rate=1e-6),
    "spin network, huge weights": severe("exploding saturated", "spin network", gain=40.0),
    "spin network, biases of -6": severe(
        "dead_units no_gradient", "spin network, on policy", bias=-6.0
    ),
    "spin network at 1": severe("update_too_large", "spin network, one rate", rate=1.0),
    "spin network, zero weights": severe(
        "no_gradient symmetry dead_units", "spin network, rmsprop", gain=0.0
    ),
    "drug kinetics, sgd at 3": severe(
        "update_too_large exploding nonfinite", "drug kinetics, sgd", rate=3.0
    ),
    "drug kinetics, sign flipped": severe("optimizer", "drug kinetics, gentle", rate=-1.5e-3),
    "drug kinetics at 1e-6": severe("update_too_small", "drug kinetics", rate=1e-6),
    "drug kinetics, rate jumps": severe(
        "update_too_large nonfinite",
        "drug kinetics, far past convergence",
        jump_at=3000.0,
        jump=1000.0,
    ),
    "spot detector, most of the neck dead": quiet(
        "dead_units", "spot detector", bias=-10.0, biased=22.0
    ),
    "spot detector, decay of 0.1": quiet(
        "weight_decay", "spot detector, momentum", weight_decay=0.1
    ),
    "spot detector, clip of 0.002": quiet(
        "update_too_small", "spot detector, momentum, stepped", clip=2e-3
    ),
    "taxi fares, constant weights": quiet("symmetry", "taxi fares", alike=1.0),
    "taxi fares at 1e-4": quiet("update_too_small", "taxi fares", rate=1e-4),
    "taxi fares, eps of 10": quiet("epsilon", "taxi fares", eps=10.0),
    "mirror reader, frozen embedding decays": quiet(
        "optimizer weight_decay", "mirror reader, embedding frozen", weight_decay=3.0
    ),
    "mirror reader, warm-up too long": quiet(
        "update_too_small", "mirror reader, short", warm_up=1e4
    ),
    "mirror reader, embedding masked": quiet(
        "optimizer", "mirror reader, gentle", group_is="masked"
    ),
    "wythoff, constant weights": quiet("symmetry", "wythoff", alike=1.0),
    "wythoff, decay of 5": quiet("weight_decay", "wythoff, annealed", weight_decay=5.0),
    "wythoff, torso too fast": quiet("update_too_large saturated", "wythoff", group_rate=300.0),
    "spin network, schedule in epochs": quiet(
        "update_too_small", "spin network, annealed", decay_steps=130.0
    ),
    "spin network, logZ slow": quiet(
        "update_too_small", "spin network, large rewards", group_rate=0.05
    ),
    "spin network at 0.2": quiet(
        "update_too_large collapse dead_units", "spin network, on policy", rate=0.2
    ),
    "drug kinetics, patient effects slow": quiet(
        "update_too_small", "drug kinetics", group_rate=1e-3
    ),
    "drug kinetics, decay of 2": quiet(
        "weight_decay", "drug kinetics, noisy assays", weight_decay=2.0
    ),
    "drug kinetics, eps of 10": quiet("epsilon", "drug kinetics, short", eps=10.0),
}
