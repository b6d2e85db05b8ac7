"""A batch on audio, vision, fine-tuning, Catch and volatility, written blind to the rules."""

import math

from benchmarks.zoo.cases.labels import quiet, severe
from benchmarks.zoo.tasks.perception import catch_dqn, denoiser, fabric_vit, garch, recogniser, unet

HEALTHY = {
    "rnnoise_adam": denoiser(800, seed=0),
    "rnnoise_short": denoiser(300, seed=1, rate=0.01),
    "rnnoise_long": denoiser(3000, seed=2, rate=1e-3),
    "rnnoise_cosine": denoiser(1200, seed=3, rate=0.01, warm_up=60.0, decay_steps=1200.0),
    "rnnoise_decayed": denoiser(1000, seed=4, weight_decay=0.05, clip=1.0),
    "rnnoise_keras_epsilon": denoiser(1500, seed=5, rate=2e-3, eps=1e-7, target_noise=0.05),
    "rnnoise_restarts": denoiser(1600, seed=6, decay_steps=400.0, restart_every=400.0),
    "rnnoise_rmsprop": denoiser(1000, seed=7, width=40, batch=32, optimizer="rmsprop", rate=2e-3),
    "rnnoise_rmsprop_step": denoiser(
        2000, seed=8, width=12, batch=4, optimizer="rmsprop", jump_at=1200.0, jump=0.1
    ),
    "rnnoise_momentum": denoiser(2000, seed=9, optimizer="momentum", rate=0.5, clip=1.0),
    "phones_adam": recogniser(700, seed=0),
    "phones_short": recogniser(350, seed=1, rate=6e-3, warm_up=30.0, decay_steps=350.0),
    "phones_long": recogniser(2500, seed=2, rate=5e-4),
    "phones_cosine": recogniser(1000, seed=3, rate=5e-3, warm_up=100.0, decay_steps=1000.0),
    "phones_clipped": recogniser(800, seed=4, clip=1.0, weight_decay=0.01),
    "phones_augmented": recogniser(1200, seed=5, noise=0.3, decay_steps=1400.0),
    "phones_step": recogniser(900, seed=6, jump_at=600.0, jump=0.2, eps=1e-6),
    "phones_momentum": recogniser(
        1000, seed=7, optimizer="momentum", rate=0.02, clip=5.0, decay_steps=1100.0
    ),
    "phones_momentum_decayed": recogniser(
        1500, seed=8, optimizer="momentum", rate=0.01, weight_decay=1e-4, warm_up=50.0
    ),
    "phones_lion": recogniser(
        800, seed=9, batch=32, optimizer="lion", rate=1e-3, weight_decay=0.1, decay_steps=800.0
    ),
    "cells_adam": unet(800, seed=0),
    "cells_short": unet(250, seed=1, rate=0.01, decay_steps=300.0),
    "cells_long": unet(3000, seed=2, rate=1e-3),
    "cells_flips": unet(1000, seed=3, flipped=0.5),
    "cells_cosine": unet(
        1200, seed=4, rate=8e-3, warm_up=50.0, decay_steps=1200.0, weight_decay=0.01
    ),
    "cells_weighted": unet(900, seed=5, cell_weight=1.5, clip=1.0, gain=0.7),
    "cells_momentum": unet(1000, seed=6, optimizer="momentum", rate=0.03),
    "cells_momentum_step": unet(
        1800, seed=7, optimizer="momentum", rate=0.05, weight_decay=1e-4, jump_at=1200.0, jump=0.1
    ),
    "cells_rmsprop": unet(700, seed=8, batch=16, optimizer="rmsprop", rate=2e-3),
    "cells_rmsprop_cosine": unet(
        1400, seed=9, batch=16, optimizer="rmsprop", decay_steps=1500.0, flipped=0.5
    ),
    "fabric_adam": fabric_vit(600, seed=0),
    "fabric_short": fabric_vit(250, seed=1, rate=3e-3, warm_up=20.0, decay_steps=280.0),
    "fabric_gentle": fabric_vit(2500, seed=2, rate=2e-4),
    "fabric_cosine": fabric_vit(
        800, seed=3, rate=2e-3, warm_up=80.0, decay_steps=800.0, weight_decay=0.05
    ),
    "fabric_slow_backbone": fabric_vit(1000, seed=4, rate=5e-3, group_rate=0.1),
    "fabric_smoothed": fabric_vit(800, seed=5, smoothing=0.1, clip=1.0),
    "fabric_zero_head": fabric_vit(700, seed=6, head_scale=0.0, examples=800.0),
    "fabric_momentum": fabric_vit(
        800, seed=7, optimizer="momentum", rate=0.01, clip=1.0, decay_steps=800.0
    ),
    "fabric_momentum_long": fabric_vit(
        1600, seed=8, optimizer="momentum", rate=3e-3, warm_up=100.0, weight_decay=1e-4
    ),
    "fabric_lion": fabric_vit(
        700, seed=9, batch=64, optimizer="lion", rate=4e-4, weight_decay=0.1, decay_steps=800.0
    ),
    "catch_adam": catch_dqn(1500, seed=0),
    "catch_short": catch_dqn(700, seed=1, rate=5e-3, target_period=15.0),
    "catch_long": catch_dqn(4000, seed=2, rate=5e-4, target_period=100.0),
    "catch_cosine": catch_dqn(2000, seed=3, decay_steps=2200.0, discount=0.99),
    "catch_atari_epsilon": catch_dqn(2000, seed=4, rate=2e-3, eps=1.5e-4, clip=10.0),
    "catch_exploring": catch_dqn(1500, seed=5, exploration=0.3, weight_decay=0.01),
    "catch_myopic": catch_dqn(1200, seed=6, discount=0.9, gain=1.4, warm_up=50.0),
    "catch_rmsprop": catch_dqn(
        2500, seed=7, width=96, batch=64, optimizer="rmsprop", rate=1e-3, eps=1e-5
    ),
    "catch_rmsprop_step": catch_dqn(
        2000, seed=8, width=32, batch=16, optimizer="rmsprop", rate=2e-3, jump_at=1400.0, jump=0.3
    ),
    "catch_momentum": catch_dqn(3000, seed=9, optimizer="momentum", rate=0.05, clip=1.0),
    "gjr_adam": garch(600, seed=0),
    "gjr_short": garch(200, seed=1, rate=0.1, decay_steps=220.0),
    "gjr_long": garch(4000, seed=2, rate=3e-3),
    "gjr_cosine": garch(1000, seed=3, rate=0.05, decay_steps=1000.0),
    "gjr_informed_start": garch(400, seed=4, rate=0.02, log_omega=-2.5, logit_beta=1.5),
    "gjr_clipped": garch(1200, seed=5, rate=0.01, clip=1.0, winsorise=10.0),
    "gjr_momentum": garch(800, seed=6, optimizer="momentum", rate=0.05),
    "gjr_momentum_step": garch(
        1500, seed=7, optimizer="momentum", rate=0.1, clip=1.0, jump_at=1000.0, jump=0.1
    ),
    "gjr_adagrad": garch(1000, seed=8, batch=64, optimizer="adagrad", rate=0.5),
    "gjr_adagrad_long": garch(3000, seed=9, batch=4, optimizer="adagrad", rate=0.2),
}

FAULTY = {
    "rnnoise_log_of_silence": severe("nonfinite", "rnnoise_adam", floor=0.0),
    "rnnoise_mask_stuck_open": severe("saturated", "rnnoise_momentum", mask_bias=12.0),
    "rnnoise_rate_high": severe("update_too_large", "rnnoise_adam", rate=1.0),
    "rnnoise_tiny_loss": severe("epsilon", "rnnoise_keras_epsilon", loss_scale=1e-8),
    "rnnoise_targets_lag": quiet("data", "rnnoise_adam", lag=2.0),
    "rnnoise_noisy_targets": quiet("data", "rnnoise_decayed", target_noise=0.6),
    "rnnoise_heavy_decay": quiet("weight_decay", "rnnoise_decayed", weight_decay=5.0),
    "phones_rate_high": severe("update_too_large", "phones_adam", rate=0.2),
    "phones_dead_frontend": severe("dead_units", "phones_adam", conv_bias=-6.0),
    "phones_schedule_in_epochs": severe("update_too_small", "phones_cosine", decay_steps=20.0),
    "phones_sharp_attention": severe("saturated exploding", "phones_adam", attention_gain=100.0),
    "phones_softmax_twice": quiet("objective", "phones_adam", softmax_twice=1.0),
    "phones_lengths_halved": quiet("data objective", "phones_clipped", input_length=8.0),
    "phones_heavy_augmentation": quiet("data", "phones_augmented", noise=5.0),
    "cells_constant_kernels": severe("symmetry", "cells_momentum", constant=0.05),
    "cells_tiny_kernels": severe("vanishing", "cells_momentum", gain=1e-3),
    "cells_sixteen_bit_image": severe("spike", "cells_momentum", corrupt_at=600.0),
    "cells_climbs": severe("optimizer", "cells_adam", rate=-3e-3),
    "cells_masks_not_flipped": quiet("data", "cells_flips", flip_masks=0.0),
    "cells_weight_inverted": quiet("objective", "cells_weighted", cell_weight=0.03),
    "cells_heavy_decay": quiet("weight_decay", "cells_momentum_step", weight_decay=0.2),
    "fabric_detached_backbone": severe("no_gradient", "fabric_adam", detached=1.0),
    "fabric_bfloat16_weights": severe("update_lost", "fabric_gentle", dtype="bfloat16"),
    "fabric_rate_jumps": severe("update_too_large", "fabric_adam", jump_at=400.0, jump=300.0),
    "fabric_backbone_masked": severe("optimizer", "fabric_adam", group_is="masked"),
    "fabric_few_examples": quiet("data", "fabric_adam", examples=16.0),
    "fabric_labels_slip": quiet("data regressed", "fabric_smoothed", relabelled_at=500.0),
    "fabric_backbone_too_slow": quiet("update_too_small", "fabric_adam", group_rate=1e-3),
    "catch_zero_weights": severe("no_gradient dead_units symmetry", "catch_adam", gain=0.0),
    "catch_never_applied": severe("optimizer", "catch_adam", applied=0.0),
    "catch_rate_high": severe("update_too_large", "catch_adam", rate=0.5),
    "catch_huge_weights": severe("exploding", "catch_adam", gain=30.0),
    "catch_target_never_synced": quiet("objective stalled", "catch_adam", target_period=1e6),
    "catch_terminal_unmasked": quiet("objective", "catch_cosine", mask_terminal=0.0),
    "catch_large_epsilon": quiet("epsilon", "catch_atari_epsilon", eps=1.0),
    "gjr_missing_quote": severe("nonfinite", "gjr_adam", bad_quote=math.nan),
    "gjr_rate_low": severe("update_too_small", "gjr_adam", rate=1e-5),
    "gjr_clip_tight": severe("update_too_small", "gjr_momentum_step", clip=1e-5),
    "gjr_rate_high": severe("update_too_large", "gjr_momentum", rate=20.0),
    "gjr_newest_first": quiet("data", "gjr_adam", newest_first=1.0),
    "gjr_winsorised": quiet("data", "gjr_clipped", winsorise=1.0),
    "gjr_decay_on_logs": quiet("weight_decay", "gjr_cosine", weight_decay=0.5),
}
