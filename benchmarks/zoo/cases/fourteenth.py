"""A batch written without sight of the rules or their verdicts. The labels are model-labelled."""

from benchmarks.zoo.cases.labels import quiet, severe
from benchmarks.zoo.tasks.decisions import (
    click_ranker,
    event_tagger,
    household_saving,
    seat_pricing,
    strand_designer,
    tuned_potential,
)

HEALTHY = {
    "tagger": event_tagger(1500),
    "tagger, cosine": event_tagger(2000, 1, rate=5e-3, warm_up=100.0, decay_steps=2000.0),
    "tagger, long": event_tagger(4000, 2, rate=1e-3),
    "tagger, decayed": event_tagger(1500, 3, weight_decay=0.05, clip=1.0),
    "tagger, noisy labels": event_tagger(2500, 4, flipped=0.05, decay_steps=2500.0),
    "tagger, short": event_tagger(800, 5, rate=6e-3, decay_steps=900.0),
    "tagger, stepped down": event_tagger(1800, 6, gain=1.0, jump_at=1200.0, jump=0.1),
    "tagger, momentum": event_tagger(3000, 7, optimizer="momentum", rate=0.02, decay_steps=3000.0),
    "tagger, momentum clipped": event_tagger(
        2500, 8, optimizer="momentum", rate=0.02, clip=1.0, weight_decay=1e-4
    ),
    "tagger, tanh": event_tagger(3000, 9, activation="tanh", gain=1.0, decay_steps=3500.0),
    "octahedra": tuned_potential(800),
    "octahedra, gentle": tuned_potential(3000, 1, rate=2e-4),
    "octahedra, short": tuned_potential(250, 2, rate=4e-3, warm_up=20.0, decay_steps=250.0),
    "octahedra, slow body": tuned_potential(1500, 3, rate=3e-3, group_rate=0.1),
    "octahedra, decayed": tuned_potential(1200, 4, weight_decay=0.01, clip=1.0),
    "octahedra, noisy energies": tuned_potential(1000, 5, noise=0.15, decay_steps=1200.0),
    "octahedra, restarts": tuned_potential(1500, 6, decay_steps=500.0, restart_every=500.0),
    "octahedra, momentum": tuned_potential(1500, 7, optimizer="momentum", clip=5.0),
    "octahedra, momentum warmed": tuned_potential(
        2000, 8, optimizer="momentum", warm_up=100.0, decay_steps=2500.0
    ),
    "octahedra, rmsprop": tuned_potential(1500, 9, optimizer="rmsprop", decay_steps=1500.0),
    "ranker": click_ranker(1200),
    "ranker, cosine": click_ranker(1500, 1, rate=0.01, warm_up=50.0, decay_steps=1500.0),
    "ranker, long": click_ranker(4000, 2, rate=1e-3),
    "ranker, short": click_ranker(600, 3, rate=0.015, decay_steps=700.0),
    "ranker, decayed": click_ranker(2000, 4, weight_decay=0.05),
    "ranker, clipped": click_ranker(1500, 5, clip=0.2, head_gain=0.1),
    "ranker, adagrad": click_ranker(3000, 6, optimizer="adagrad", rate=0.2),
    "ranker, adagrad warmed": click_ranker(2000, 7, optimizer="adagrad", rate=0.4, warm_up=100.0),
    "ranker, momentum": click_ranker(2500, 8, optimizer="momentum", rate=0.05),
    "ranker, momentum stepped down": click_ranker(
        2000, 9, optimizer="momentum", rate=0.1, weight_decay=1e-4, jump_at=1500.0, jump=0.2
    ),
    "household": household_saving(1500),
    "household, cosine": household_saving(1000, 1, rate=0.01, decay_steps=1000.0),
    "household, long": household_saving(4000, 2, rate=1e-3),
    "household, short": household_saving(400, 3, rate=0.02, warm_up=20.0, decay_steps=400.0),
    "household, decayed": household_saving(2000, 4, weight_decay=0.01, eps=1e-7),
    "household, clipped": household_saving(1500, 5, clip=0.1, head_bias=1.0),
    "household, stepped down": household_saving(2000, 6, rate=8e-3, jump_at=1000.0, jump=0.1),
    "household, momentum": household_saving(3000, 7, optimizer="momentum", rate=0.05),
    "household, momentum cosine": household_saving(
        2500, 8, optimizer="momentum", rate=0.1, warm_up=50.0, decay_steps=2500.0
    ),
    "household, lion": household_saving(1500, 9, optimizer="lion", rate=1e-3, decay_steps=1500.0),
    "designer": strand_designer(1000),
    "designer, cosine": strand_designer(800, 1, rate=8e-3, warm_up=40.0, decay_steps=800.0),
    "designer, long": strand_designer(3000, 2, rate=1e-3, group_rate=100.0),
    "designer, short": strand_designer(350, 3, rate=0.01, decay_steps=400.0),
    "designer, tempered": strand_designer(1200, 4, temperature=1.5),
    "designer, clipped": strand_designer(1200, 5, clip=1.0, weight_decay=1e-3),
    "designer, one rate": strand_designer(3000, 6, rate=5e-3, group_rate=1.0),
    "designer, rmsprop": strand_designer(1500, 7, optimizer="rmsprop", decay_steps=1600.0),
    "designer, momentum": strand_designer(1500, 8, optimizer="momentum", clip=10.0),
    "designer, momentum warmed": strand_designer(
        2000, 9, optimizer="momentum", rate=5e-3, warm_up=100.0, decay_steps=2000.0
    ),
    "seats": seat_pricing(1000),
    "seats, cosine": seat_pricing(1200, 1, rate=6e-3, decay_steps=1200.0),
    "seats, long": seat_pricing(3500, 2, rate=7e-4, eps=1e-5),
    "seats, short": seat_pricing(300, 3, rate=0.01, warm_up=20.0),
    "seats, clipped": seat_pricing(1500, 4, clip=0.5, discount=0.99),
    "seats, slow actor": seat_pricing(2000, 5, group_rate=0.3),
    "seats, exploring": seat_pricing(1500, 6, entropy=0.02, weight_decay=0.01),
    "seats, rmsprop": seat_pricing(1500, 7, optimizer="rmsprop", rate=2e-3, eps=1e-5),
    "seats, rmsprop annealed": seat_pricing(2000, 8, optimizer="rmsprop", decay_steps=2000.0),
    "seats, momentum": seat_pricing(2500, 9, optimizer="momentum", rate=0.03, clip=1.0),
}

FAULTY = {
    "tagger, tiny initial weights": severe("vanishing", "tagger, momentum", gain=0.3),
    "tagger, huge initial weights": severe("exploding", "tagger, momentum clipped", gain=5.6),
    "tagger, negative biases": severe("dead_units", "tagger", bias=-2.0),
    "tagger, corrupt batch": severe("spike", "tagger, momentum", corrupt_at=1800.0),
    "tagger, few events": quiet("data", "tagger", events=200.0),
    "tagger, signal overweighted": quiet("objective", "tagger, noisy labels", pos_weight=25.0),
    "tagger, first layer barely trained": quiet(
        "update_too_small imbalance", "tagger, short", group_rate=1e-3
    ),
    "octahedra, bfloat16 weights": severe("update_lost", "octahedra, gentle", dtype="bfloat16"),
    "octahedra, unconverged energy": severe("nonfinite", "octahedra", unconverged=1.0),
    "octahedra, updates dropped": severe("optimizer", "octahedra, decayed", applied=0.0),
    "octahedra, rate far too high": severe("update_too_large", "octahedra", rate=0.5),
    "octahedra, body detached": quiet("no_gradient", "octahedra", detach=1.0),
    "octahedra, wrong units": quiet("data", "octahedra, restarts", units=2.0),
    "octahedra, schedule ends early": quiet(
        "update_too_small stalled", "octahedra", decay_steps=40.0
    ),
    "ranker, constant weights": severe("symmetry", "ranker, momentum", alike=1.0),
    "ranker, raw counts": severe("saturated exploding", "ranker", count_scale=1000.0),
    "ranker, sign flipped": severe("optimizer", "ranker, clipped", applied=-1.0),
    "ranker, heavy penalty": severe("weight_decay", "ranker, momentum", weight_decay=0.2),
    "ranker, propensity inverted": quiet("objective", "ranker", correction=-0.8),
    "ranker, clicks misjoined": quiet("data regressed", "ranker, decayed", misjoined_from=1000.0),
    "ranker, epsilon high": quiet("epsilon", "ranker, long", eps=0.1),
    "ranker, rate low": quiet("update_too_small", "ranker", rate=1e-4),
    "household, spends everything": severe("saturated", "household, momentum", head_bias=12.0),
    "household, clip far too tight": severe("update_too_small", "household, momentum", clip=1e-5),
    "household, large epsilon": severe("epsilon", "household", eps=10.0),
    "household, rate jumps": severe("update_too_large", "household, stepped down", jump=100.0),
    "household, no interest": quiet("objective", "household", interest=0.85),
    "household, only the poor sampled": quiet("data", "household, cosine", richest=1.2),
    "household, strong decay": quiet("weight_decay", "household, decayed", weight_decay=5.0),
    "designer, log of zero reward": severe("nonfinite", "designer", threshold=0.01),
    "designer, rate far too high": severe("update_too_large", "designer, one rate", rate=0.3),
    "designer, rate far too low": severe("update_too_small", "designer", rate=2e-6),
    "designer, logZ masked": severe("optimizer", "designer, long", group_is="masked"),
    "designer, greedy sampling": quiet("collapse data", "designer", temperature=0.01),
    "designer, reward floor high": quiet("objective", "designer, cosine", floor=10.0),
    "designer, logZ barely trained": quiet(
        "update_too_small imbalance", "designer", group_rate=0.01
    ),
    "seats, policy born certain": severe("collapse saturated", "seats", head_gain=100.0),
    "seats, log probability detached": severe("no_gradient", "seats", detach=1.0),
    "seats, actor rate far too low": severe(
        "update_too_small", "seats, slow actor", group_rate=1e-4
    ),
    "seats, entropy penalised": severe("collapse", "seats, exploring", entropy=-1.0),
    "seats, myopic": quiet("objective", "seats", discount=0.3),
    "seats, entropy bonus large": quiet("objective", "seats, cosine", entropy=0.5),
}
