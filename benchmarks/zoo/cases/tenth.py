"""A neural process, a channel decoder, pruning, offline docking, a GFlowNet and star ratings."""

from benchmarks.zoo.cases.labels import quiet, severe
from benchmarks.zoo.tasks.curves_and_codes import (
    channel_decoder,
    curve_process,
    offline_docking,
    pruned_classifier,
    spin_sampler,
    star_ratings,
)

HEALTHY = {
    # Some seeds never learn to attend, and predict the mean of a curve. These seeds do learn.
    "curve process": curve_process(steps=1500),
    "curve process, short": curve_process(steps=500, rate=1e-2, decay_steps=550.0, seed=1),
    "curve process, gentle": curve_process(steps=4000, rate=5e-4, seed=2),
    "curve process, recipe": curve_process(
        steps=2500,
        rate=4e-3,
        warm_up=100.0,
        decay_steps=2500.0,
        weight_decay=0.02,
        clip=1.0,
        seed=11,
    ),
    "curve process, noisy": curve_process(steps=3000, rate=2e-3, noise=0.4, eps=1e-6, seed=4),
    "curve process, summed": curve_process(steps=1200, loss_scale=48.0, clip=5.0, seed=5),
    "curve process, small weights": curve_process(
        steps=2000, rate=2e-3, gain=0.3, warm_up=100.0, seed=6
    ),
    "curve process, restarts": curve_process(
        steps=2100, rate=6e-3, decay_steps=700.0, restart_every=700.0, seed=7
    ),
    "curve process, momentum": curve_process(
        steps=2500, optimizer="momentum", rate=0.02, clip=1.0, seed=8
    ),
    "curve process, momentum, stepped": curve_process(
        steps=3000,
        optimizer="momentum",
        rate=0.02,
        jump_at=2200.0,
        jump=0.1,
        weight_decay=1e-4,
        clip=2.0,
        seed=12,
    ),
    "channel decoder": channel_decoder(steps=1500),
    "channel decoder, short": channel_decoder(steps=400, rate=1.5e-2, clip=1.0, seed=1),
    "channel decoder, gentle": channel_decoder(steps=4000, rate=6e-4, seed=2),
    "channel decoder, recipe": channel_decoder(
        steps=2000,
        rate=1e-2,
        warm_up=100.0,
        decay_steps=2000.0,
        weight_decay=0.01,
        clip=0.5,
        seed=3,
    ),
    "channel decoder, harsh channel": channel_decoder(
        steps=3000, noise=1.0, jump_at=2000.0, jump=0.3, seed=4
    ),
    "channel decoder, smoothed": channel_decoder(
        steps=1800, smoothing=0.1, bias=0.1, recurrent_gain=0.3, seed=5
    ),
    "channel decoder, clear channel": channel_decoder(
        steps=2500, rate=2e-3, noise=0.55, gain=1.4, seed=6
    ),
    "channel decoder, momentum": channel_decoder(
        steps=2000, optimizer="momentum", rate=0.05, clip=1.0, seed=7
    ),
    "channel decoder, momentum, annealed": channel_decoder(
        steps=3000, optimizer="momentum", rate=0.08, decay_steps=3000.0, weight_decay=1e-4, seed=8
    ),
    "channel decoder, rmsprop": channel_decoder(
        steps=2000, optimizer="rmsprop", rate=2e-3, clip=5.0, seed=9
    ),
    "pruned digits": pruned_classifier(steps=1000),
    "pruned digits, short": pruned_classifier(steps=150, rate=1e-2, seed=1),
    "pruned digits, gentle": pruned_classifier(steps=4000, rate=2e-4, seed=2),
    "pruned digits, recipe": pruned_classifier(
        steps=1500,
        rate=5e-3,
        warm_up=100.0,
        decay_steps=1500.0,
        weight_decay=0.05,
        smoothing=0.05,
        clip=1.0,
        seed=3,
    ),
    "pruned digits, lightly": pruned_classifier(steps=300, rate=1e-4, sparsity=0.4, seed=4),
    "pruned digits, long": pruned_classifier(
        steps=4000, rate=2e-3, sparsity=0.7, weight_decay=0.01, seed=5
    ),
    "pruned digits, first layer frozen": pruned_classifier(
        steps=1500, rate=2e-3, sparsity=0.75, group_is="frozen", seed=6
    ),
    "pruned digits, first layer slower": pruned_classifier(
        steps=1200, rate=3e-3, sparsity=0.8, group_rate=0.1, seed=7
    ),
    "pruned digits, momentum": pruned_classifier(
        steps=1000, optimizer="momentum", rate=0.01, weight_decay=5e-4, seed=8
    ),
    "pruned digits, momentum, stepped": pruned_classifier(
        steps=2400, optimizer="momentum", rate=0.02, jump_at=1200.0, jump=0.1, sparsity=0.9, seed=9
    ),
    "offline docking": offline_docking(steps=2000),
    "offline docking, short": offline_docking(steps=600, rate=5e-3, polyak=0.1, seed=1),
    "offline docking, gentle": offline_docking(steps=4000, rate=3e-4, seed=2),
    "offline docking, annealed": offline_docking(steps=2500, rate=3e-3, decay_steps=2500.0, seed=3),
    "offline docking, greedy": offline_docking(
        steps=2500, beta=10.0, expectile=0.9, clip=10.0, seed=4
    ),
    "offline docking, slow target": offline_docking(steps=4000, polyak=0.005, seed=5),
    "offline docking, slower actor": offline_docking(
        steps=3000, rate=3e-3, group_rate=0.2, actor_gain=0.3, seed=6
    ),
    "offline docking, decayed": offline_docking(
        steps=1500,
        rate=2e-3,
        warm_up=100.0,
        weight_decay=0.01,
        eps=1e-5,
        gain=1.4,
        clip=1.0,
        seed=7,
    ),
    "offline docking, rmsprop": offline_docking(
        steps=2000, optimizer="rmsprop", rate=7e-4, eps=1e-5, seed=8
    ),
    "offline docking, rmsprop, stepped": offline_docking(
        steps=1600, optimizer="rmsprop", rate=3e-3, jump_at=1000.0, jump=0.2, beta=4.0, seed=9
    ),
    "spin sampler": spin_sampler(steps=1500),
    "spin sampler, short": spin_sampler(steps=300, rate=1e-2, seed=1),
    "spin sampler, gentle": spin_sampler(steps=3000, rate=5e-4, group_rate=100.0, seed=2),
    "spin sampler, on policy": spin_sampler(
        steps=2000, rate=2e-3, explore=0.0, group_rate=50.0, seed=3
    ),
    "spin sampler, exploring": spin_sampler(steps=1000, rate=5e-3, explore=0.5, gain=1.4, seed=4),
    "spin sampler, one rate": spin_sampler(steps=4000, group_rate=1.0, seed=5),
    "spin sampler, recipe": spin_sampler(
        steps=2000,
        rate=1e-2,
        warm_up=100.0,
        decay_steps=2000.0,
        clip=1.0,
        weight_decay=1e-3,
        seed=6,
    ),
    "spin sampler, restarts": spin_sampler(
        steps=1300, rate=8e-3, decay_steps=500.0, restart_every=500.0, gain=0.5, seed=7
    ),
    "spin sampler, momentum": spin_sampler(
        steps=1500, optimizer="momentum", rate=3e-3, clip=10.0, seed=8
    ),
    "spin sampler, momentum, annealed": spin_sampler(
        steps=2500,
        optimizer="momentum",
        rate=8e-3,
        group_rate=1.0,
        clip=5.0,
        decay_steps=2500.0,
        seed=9,
    ),
    "star ratings": star_ratings(steps=400),
    "star ratings, short": star_ratings(steps=100, rate=0.1, seed=1),
    "star ratings, long past convergence": star_ratings(steps=4000, rate=0.02, seed=2),
    "star ratings, from zero": star_ratings(steps=1500, rate=3e-3, scale=0.0, seed=3),
    "star ratings, mini-batches": star_ratings(
        steps=2000, rate=0.02, share=0.08, decay_steps=2000.0, weight_decay=0.01, seed=4
    ),
    "star ratings, summed": star_ratings(
        steps=600, loss_scale=400.0, scale=0.3, warm_up=30.0, seed=5
    ),
    "star ratings, sgd": star_ratings(steps=800, optimizer="sgd", rate=0.3, seed=6),
    "star ratings, sgd, summed": star_ratings(
        steps=300, optimizer="sgd", rate=2e-3, loss_scale=400.0, seed=7
    ),
    "star ratings, sgd, ridge": star_ratings(
        steps=2500, optimizer="sgd", rate=0.1, share=0.15, weight_decay=1e-3, clip=1.0, seed=8
    ),
    "star ratings, adagrad": star_ratings(
        steps=1000, optimizer="adagrad", rate=0.3, share=0.25, seed=9
    ),
}

FAULTY = {
    "curve process at 1": severe("update_too_large", "curve process", rate=1.0),
    "curve process, updates subtracted": severe("optimizer", "curve process, gentle", applied=-1.0),
    "curve process, attention detached": severe(
        "no_gradient", "curve process, short", detached=1.0
    ),
    "curve process, huge weights": severe(
        "exploding saturated", "curve process, summed", gain=30.0
    ),
    "channel decoder, recurrence too strong": severe(
        "exploding", "channel decoder, gentle", recurrent_gain=8.0
    ),
    "channel decoder, biases of -10": severe(
        "dead_units no_gradient", "channel decoder", bias=-10.0
    ),
    "channel decoder, tiny weights": severe("vanishing", "channel decoder, momentum", gain=1e-4),
    "channel decoder, rate jumps": severe(
        "update_too_large", "channel decoder, recipe", jump_at=1000.0, jump=300.0
    ),
    "pruned digits, bfloat16": severe("update_lost", "pruned digits, gentle", dtype="bfloat16"),
    "pruned digits, sign flipped": severe("optimizer", "pruned digits", rate=-1e-3),
    "pruned digits, momentum at 3": severe(
        "update_too_large exploding nonfinite", "pruned digits, momentum", rate=3.0
    ),
    "pruned digits at 1e-7": severe("update_too_small", "pruned digits, recipe", rate=1e-7),
    "offline docking, updates dropped": severe("optimizer", "offline docking", applied=0.0),
    "offline docking, actor saturated": severe(
        "saturated exploding", "offline docking, gentle", actor_gain=50.0
    ),
    "offline docking, actor of zeros": severe(
        "no_gradient symmetry dead_units", "offline docking, annealed", actor_gain=0.0
    ),
    "offline docking at 1": severe("update_too_large", "offline docking, short", rate=1.0),
    "spin sampler, zero weights": severe(
        "no_gradient symmetry dead_units", "spin sampler", gain=0.0
    ),
    "spin sampler, rate jumps": severe(
        "update_too_large", "spin sampler, exploring", jump_at=700.0, jump=300.0
    ),
    "spin sampler, huge weights": severe("exploding saturated", "spin sampler, gentle", gain=20.0),
    "spin sampler, momentum at 1e-8": severe(
        "update_too_small", "spin sampler, momentum", rate=1e-8
    ),
    "star ratings, equal cutpoints": severe("nonfinite", "star ratings", spacing=0.0),
    "star ratings, rate of a mean on a sum": severe(
        "update_too_large exploding nonfinite", "star ratings, sgd, summed", rate=0.3
    ),
    "star ratings, sgd at 1e-5": severe("update_too_small", "star ratings, sgd", rate=1e-5),
    "star ratings, updates dropped": severe("optimizer", "star ratings, mini-batches", applied=0.0),
    "curve process, decay of 5": quiet("weight_decay", "curve process, recipe", weight_decay=5.0),
    "curve process, eps of 3": quiet("epsilon", "curve process, noisy", eps=3.0),
    "curve process, attention masked": quiet(
        "optimizer", "curve process, restarts", group_is="masked"
    ),
    "channel decoder, units alike": quiet("symmetry", "channel decoder, smoothed", alike=1.0),
    "channel decoder, clip of 0.001": quiet(
        "update_too_small", "channel decoder, momentum", clip=1e-3
    ),
    "channel decoder, warm-up too long": quiet(
        "update_too_small", "channel decoder, short", warm_up=2e4
    ),
    "pruned digits, frozen layer decays": quiet(
        "optimizer weight_decay", "pruned digits, first layer frozen", weight_decay=1.0
    ),
    "pruned digits, schedule in epochs": quiet(
        "update_too_small", "pruned digits", decay_steps=40.0
    ),
    "pruned digits, first layer too fast": quiet(
        "update_too_large", "pruned digits, first layer slower", group_rate=1000.0
    ),
    "offline docking, actor too slow": quiet(
        "update_too_small", "offline docking, slower actor", group_rate=1e-3
    ),
    "offline docking, decay of 10": quiet(
        "weight_decay", "offline docking, decayed", weight_decay=10.0
    ),
    "offline docking at 0.1": quiet("update_too_large collapse", "offline docking", rate=0.1),
    "spin sampler, constant weights": quiet("symmetry", "spin sampler, recipe", alike=1.0),
    "spin sampler, most of a layer dead": quiet(
        "dead_units", "spin sampler, short", biased_units=23.0
    ),
    "spin sampler at 0.04": quiet(
        "update_too_large collapse", "spin sampler, on policy", rate=0.04
    ),
    "star ratings, ridge of 0.2": quiet(
        "weight_decay", "star ratings, sgd, ridge", weight_decay=0.2
    ),
    "star ratings, eps of 3": quiet("epsilon", "star ratings, from zero", eps=3.0),
    "star ratings, schedule ends early": quiet(
        "update_too_small", "star ratings, mini-batches", decay_steps=25.0
    ),
}
