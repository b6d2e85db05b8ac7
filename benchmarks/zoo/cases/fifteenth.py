"""A batch written without sight of the rules or their verdicts. The labels are model-labelled."""

import optax

from benchmarks.zoo.cases.labels import misposed, quiet, severe
from benchmarks.zoo.tasks.engineering import (
    fatigue_life,
    film_gauge,
    frame_inspector,
    hysteretic_damper,
    satellite_slew,
    settling_clay,
)


def _negated_twice(optimizer):
    return optax.chain(optimizer, optax.scale(-1.0))


HEALTHY = {
    "storeys": frame_inspector(800),
    "storeys, cosine": frame_inspector(1500, 1, rate=1e-2, warm_up=100.0, decay_steps=1500.0),
    "storeys, long": frame_inspector(4000, 2, rate=1e-3, weight_decay=0.01),
    "storeys, short": frame_inspector(250, 3, rate=1e-2, clip=1.0),
    "storeys, restarts": frame_inspector(
        1500, 4, decay_steps=500.0, restart_every=500.0, weight_decay=0.1
    ),
    "storeys, momentum": frame_inspector(1000, 5, optimizer="momentum", rate=0.03),
    "storeys, stepped down": frame_inspector(
        1800, 6, optimizer="momentum", rate=0.1, weight_decay=5e-4, jump_at=1200.0, jump=0.1
    ),
    "storeys, layer norm": frame_inspector(1200, 7, norm="layer", width=48, batch=32),
    "storeys, layer norm warmed": frame_inspector(
        2000, 8, norm="layer", width=48, batch=32, warm_up=200.0, decay_steps=2200.0, clip=1.0
    ),
    "storeys, lion": frame_inspector(
        1200, 9, optimizer="lion", rate=1e-3, weight_decay=0.1, decay_steps=1200.0
    ),
    "damper": hysteretic_damper(800),
    "damper, cosine": hysteretic_damper(1200, 1, rate=2e-2, warm_up=50.0, decay_steps=1200.0),
    "damper, gentle": hysteretic_damper(3000, 2, rate=2e-3),
    "damper, clipped": hysteretic_damper(1000, 3, clip=0.25, weight_decay=0.01),
    "damper, short": hysteretic_damper(400, 4, rate=3e-2, decay_steps=450.0),
    "damper, long memory": hysteretic_damper(1200, 5, keep_bias=1.0, jump_at=800.0, jump=0.2),
    "damper, wide": hysteretic_damper(1200, 6, width=32, rate=5e-3, eps=1e-6),
    "damper, rmsprop": hysteretic_damper(
        2000, 7, optimizer="rmsprop", rate=4e-3, decay_steps=2200.0
    ),
    "damper, momentum": hysteretic_damper(2500, 8, optimizer="momentum", rate=0.05, clip=1.0),
    "damper, momentum warmed": hysteretic_damper(
        2000, 9, optimizer="momentum", rate=0.08, warm_up=100.0, decay_steps=2500.0
    ),
    "nitride": film_gauge(800),
    "nitride, gentle": film_gauge(3000, 1, rate=2e-4),
    "nitride, short": film_gauge(300, 2, rate=5e-3, warm_up=30.0, decay_steps=300.0),
    "nitride, new head": film_gauge(1000, 3, new_head=1.0, rate=2e-3),
    "nitride, slow backbone": film_gauge(1500, 4, new_head=1.0, rate=5e-3, group_rate=0.1),
    "nitride, decayed": film_gauge(1200, 5, weight_decay=0.05, clip=1.0, decay_steps=1500.0),
    "nitride, small batches": film_gauge(2000, 6, batch=8, decay_steps=2000.0),
    "nitride, momentum": film_gauge(1500, 7, optimizer="momentum", rate=5e-3),
    "nitride, momentum warmed": film_gauge(
        1000, 8, optimizer="momentum", rate=2e-2, warm_up=100.0, clip=1.0, decay_steps=1000.0
    ),
    "nitride, half loss": film_gauge(1000, 9, loss_dtype="float16", loss_scale=128.0),
    "clay": settling_clay(1500, decay_steps=1800.0),
    "clay, constant rate": settling_clay(3000, 1, rate=1e-3),
    "clay, warmed": settling_clay(1200, 2, rate=1e-2, warm_up=100.0, decay_steps=1200.0),
    "clay, long": settling_clay(5000, 3, rate=3e-3, decay_steps=5000.0),
    "clay, stepped down": settling_clay(2000, 4, jump_at=1400.0, jump=0.1),
    "clay, clipped": settling_clay(1500, 5, clip=1.0, weight_decay=1e-3, decay_steps=1500.0),
    "clay, firm edges": settling_clay(
        2500, 6, start_weight=20.0, edge_weight=20.0, decay_steps=2500.0
    ),
    "clay, restarts": settling_clay(2400, 7, decay_steps=800.0, restart_every=800.0),
    "clay, sine": settling_clay(1500, 8, activation="sin", gain=1.3, decay_steps=1600.0),
    "clay, momentum": settling_clay(
        3000, 9, optimizer="momentum", rate=4e-3, warm_up=100.0, decay_steps=4000.0
    ),
    "slew": satellite_slew(500),
    "slew, short": satellite_slew(150, 1, rate=1e-2),
    "slew, long": satellite_slew(2500, 2, rate=5e-4),
    "slew, cosine": satellite_slew(800, 3, rate=1e-2, warm_up=40.0, decay_steps=800.0),
    "slew, clipped": satellite_slew(700, 4, clip=0.2, weight_decay=0.01),
    "slew, thrifty": satellite_slew(600, 5, effort=0.2, gain=1.4),
    "slew, tanh": satellite_slew(600, 6, activation="tanh", batch=48),
    "slew, rmsprop": satellite_slew(800, 7, optimizer="rmsprop", rate=1e-3),
    "slew, sgd": satellite_slew(1200, 8, optimizer="sgd", rate=0.1, clip=1.0),
    "slew, sgd annealed": satellite_slew(
        1000, 9, optimizer="sgd", rate=0.2, clip=0.5, decay_steps=1200.0
    ),
    "specimens": fatigue_life(1000),
    "specimens, cosine": fatigue_life(600, 1, rate=0.1, decay_steps=600.0),
    "specimens, long": fatigue_life(4000, 2, rate=5e-3),
    "specimens, informed start": fatigue_life(400, 3, intercept=1.6),
    "specimens, clipped": fatigue_life(1200, 4, clip=1.0, jump_at=800.0, jump=0.1),
    "specimens, full batch": fatigue_life(500, 5, batch=None, rate=0.05),
    "specimens, full batch to the end": fatigue_life(2500, 6, batch=None, rate=0.03),
    "specimens, sgd": fatigue_life(1500, 7, optimizer="sgd", rate=0.02),
    "specimens, sgd warmed": fatigue_life(
        1000, 8, optimizer="sgd", rate=0.05, warm_up=50.0, decay_steps=1100.0, weight_decay=1e-4
    ),
    "specimens, adagrad": fatigue_life(1500, 9, optimizer="adagrad", rate=0.3),
}

FAULTY = {
    "storeys, norm scale starts at zero": severe(
        "no_gradient dead_units", "storeys", norm_scale=0.0
    ),
    "storeys, negative offsets": severe("dead_units", "storeys, layer norm", norm_offset=-3.0),
    "storeys, huge rate": severe("update_too_large", "storeys, layer norm", rate=1.0),
    "storeys, negated twice": severe("optimizer", "storeys", wrap=_negated_twice),
    "storeys, equal weights": quiet("symmetry", "storeys", alike=1.0),
    "storeys, heavy coupled decay": quiet("weight_decay", "storeys, momentum", weight_decay=0.5),
    "storeys, body detached": severe("no_gradient", "storeys", detached_blocks=5.0),
    "storeys, labels shuffled apart": misposed("storeys", shuffled_apart=1.0),
    "storeys, few frames": misposed("storeys", frames=30.0),
    "damper, chaotic recurrence": severe("exploding", "damper", gain=12.0),
    "damper, gates shut": severe("saturated vanishing", "damper, momentum", keep_bias=12.0),
    "damper, strokes in microns": quiet("saturated", "damper", stroke_units=1000.0),
    "damper, load cell glitch": severe("spike", "damper", glitch_at=40.0),
    "damper, rate jumps": severe("update_too_large regressed", "damper", jump_at=500.0, jump=100.0),
    "damper, large epsilon": quiet("epsilon", "damper", eps=10.0),
    "damper, cell barely trained": quiet("imbalance update_too_small", "damper", group_rate=1e-3),
    "damper, schedule in epochs": quiet(
        "update_too_small stalled", "damper, short", decay_steps=12.0
    ),
    "damper, forces lag": misposed("damper", lag=2.0),
    "nitride, bfloat16 weights": quiet("update_lost", "nitride, gentle", dtype="bfloat16"),
    "nitride, float16 adam": severe("nonfinite underflow", "nitride", dtype="float16"),
    "nitride, loss scale inverted": severe("underflow", "nitride, half loss", loss_scale=2.0**-22),
    "nitride, high rate": severe("update_too_large dead_units", "nitride", rate=0.5),
    "nitride, tiny rate": severe("update_too_small", "nitride", rate=1e-7),
    "nitride, backbone left out": quiet(
        "optimizer update_too_small", "nitride, new head", group_rate=0.0
    ),
    "nitride, heavy decay": quiet("weight_decay", "nitride, decayed", weight_decay=20.0),
    "nitride, targets broadcast": misposed("nitride", column_targets=True),
    "clay, large initial weights": severe("saturated exploding", "clay", gain=10.0),
    "clay, tiny initial weights": severe("vanishing", "clay, momentum", gain=1e-3),
    "clay, momentum diverges": severe(
        "nonfinite exploding update_too_large", "clay, momentum", rate=0.2
    ),
    "clay, equal weights": quiet("symmetry", "clay", alike=1.0),
    "clay, rate raised for lowered": quiet(
        "regressed update_too_large", "clay, stepped down", jump=20.0
    ),
    "clay, heavy decay": quiet("weight_decay", "clay, clipped", weight_decay=3.0),
    "clay, large epsilon": quiet("epsilon", "clay, constant rate", eps=10.0),
    "clay, wrong diffusivity": misposed("clay", diffusivity=1.6),
    "clay, faint initial condition": misposed("clay", start_weight=0.01),
    "slew, dead trunk": severe("dead_units", "slew", bias=-3.0),
    "slew, torque saturated": severe("saturated", "slew", head_gain=1000.0),
    "slew, huge rate": severe("update_too_large saturated", "slew", rate=0.5),
    "slew, zero weights": severe("no_gradient symmetry dead_units", "slew", gain=0.0),
    "slew, updates dropped": severe("optimizer", "slew", applied=0.0),
    "slew, clip too tight": quiet("update_too_small", "slew, sgd", clip=1e-4),
    "slew, large epsilon": quiet("epsilon", "slew, rmsprop", eps=10.0),
    "slew, endless warm-up": quiet("update_too_small", "slew, cosine", warm_up=1e6),
    "slew, torque too dear": misposed("slew", effort=50.0),
    "specimens, sharp start": severe("nonfinite exploding", "specimens", log_shape=4.0),
    "specimens, sgd overshoots": severe(
        "update_too_large nonfinite exploding", "specimens, sgd", rate=1.0
    ),
    "specimens, raw temperatures": severe(
        "exploding nonfinite imbalance", "specimens, sgd", heat_units=100.0
    ),
    "specimens, shape not trained": quiet(
        "optimizer update_too_small", "specimens", group_rate=0.0
    ),
    "specimens, decay on the estimates": quiet("weight_decay", "specimens", weight_decay=1.0),
    "specimens, run-outs as failures": misposed("specimens", runouts_broke=1.0),
}
