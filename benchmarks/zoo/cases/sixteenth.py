"""A batch written without sight of the rules or their verdicts. The labels are model-labelled."""

from benchmarks.zoo.cases.labels import misposed, quiet, severe
from benchmarks.zoo.tasks.products import (
    basket_recommender,
    churn_model,
    coupon_bandit,
    fraud_screen,
    parcel_inspector,
    review_rater,
)

HEALTHY = {
    "parcels": parcel_inspector(1000),
    "parcels, cosine": parcel_inspector(1500, 1, rate=6e-3, warm_up=75.0, decay_steps=1500.0),
    "parcels, long": parcel_inspector(3500, 2, rate=1e-3),
    "parcels, short": parcel_inspector(450, 3, rate=1e-2, decay_steps=500.0),
    "parcels, decayed": parcel_inspector(1200, 4, weight_decay=0.05, clip=1.0),
    "parcels, big batch": parcel_inspector(700, 5, rate=5e-3, batch=96),
    "parcels, tanh": parcel_inspector(1800, 6, activation="tanh", gain=1.0, decay_steps=2200.0),
    "parcels, momentum": parcel_inspector(1500, 7, optimizer="momentum", rate=0.02),
    "parcels, stepped down": parcel_inspector(
        2000, 8, optimizer="momentum", rate=0.03, weight_decay=5e-4, jump_at=1400.0, jump=0.1
    ),
    "parcels, rmsprop": parcel_inspector(1500, 9, optimizer="rmsprop", rate=2e-3),
    "review stars": review_rater(1500),
    "review stars, cosine": review_rater(2000, 1, rate=5e-3, warm_up=200.0, decay_steps=2000.0),
    "review stars, long": review_rater(4000, 2, rate=1e-3, clip=1.0),
    "review stars, decayed": review_rater(1800, 3, weight_decay=0.1, clip=1.0, warm_up=50.0),
    "review stars, smoothed": review_rater(1500, 4, smoothing=0.1, decay_steps=1800.0),
    "review stars, wide": review_rater(1200, 5, width=48, rate=2e-3, warm_up=60.0),
    "review stars, small embeddings": review_rater(1600, 6, embedding_scale=0.02, warm_up=100.0),
    "review stars, restarts": review_rater(2400, 7, decay_steps=800.0, restart_every=800.0),
    "review stars, lion": review_rater(
        2000, 8, optimizer="lion", rate=8e-4, weight_decay=0.1, decay_steps=2000.0
    ),
    "review stars, momentum": review_rater(
        2500, 9, optimizer="momentum", rate=0.03, clip=1.0, decay_steps=3000.0
    ),
    "card fraud": fraud_screen(1500),
    "card fraud, gentle": fraud_screen(4000, 1, rate=4e-4),
    "card fraud, short": fraud_screen(700, 2, rate=8e-3, warm_up=30.0, decay_steps=700.0),
    "card fraud, slow backbone": fraud_screen(2000, 3, rate=4e-3, group_rate=0.2),
    "card fraud, decayed": fraud_screen(1500, 4, rate=2e-3, weight_decay=0.05, clip=1.0),
    "card fraud, cosine": fraud_screen(2000, 5, rate=2e-3, warm_up=100.0, decay_steps=2000.0),
    "card fraud, mixed precision": fraud_screen(1800, 6, compute="float16"),
    "card fraud, late reports": fraud_screen(2000, 7, unreported=0.05),
    "card fraud, momentum": fraud_screen(2000, 8, optimizer="momentum", rate=0.01),
    "card fraud, sgd": fraud_screen(2500, 9, optimizer="sgd", rate=0.1, decay_steps=3000.0),
    "shoppers": basket_recommender(1500),
    "shoppers, annealed": basket_recommender(2000, 1, beta=0.3, anneal=1000.0),
    "shoppers, long": basket_recommender(5000, 2, rate=1e-3),
    "shoppers, short": basket_recommender(500, 3, rate=1e-2, decay_steps=600.0),
    "shoppers, cosine": basket_recommender(2000, 4, rate=5e-3, warm_up=100.0, decay_steps=2000.0),
    "shoppers, decayed": basket_recommender(1500, 5, weight_decay=0.02, clip=10.0),
    "shoppers, roomy code": basket_recommender(1800, 6, latents=20),
    "shoppers, small batch": basket_recommender(3000, 7, rate=2e-3, batch=16),
    "shoppers, rmsprop": basket_recommender(2000, 8, optimizer="rmsprop", rate=2e-3),
    "shoppers, momentum": basket_recommender(2000, 9, optimizer="momentum", rate=2e-3),
    "coupons": coupon_bandit(2000),
    "coupons, long": coupon_bandit(5000, 1, rate=1e-3),
    "coupons, cosine": coupon_bandit(2500, 2, rate=5e-3, warm_up=100.0, decay_steps=2500.0),
    "coupons, clipped": coupon_bandit(2000, 3, clip=0.5, eps=1e-5),
    "coupons, exploring": coupon_bandit(2500, 4, entropy=0.035),
    "coupons, wide": coupon_bandit(2000, 5, rate=2e-3, width=64, weight_decay=0.01),
    "coupons, big batch": coupon_bandit(800, 6, rate=8e-3, batch=512),
    "coupons, stepped down": coupon_bandit(3000, 7, jump_at=2000.0, jump=0.2),
    "coupons, rmsprop": coupon_bandit(2500, 8, optimizer="rmsprop", rate=2e-3),
    "coupons, momentum": coupon_bandit(3000, 9, optimizer="momentum", rate=0.05),
    "subscribers": churn_model(600),
    "subscribers, long": churn_model(6000, 1, rate=5e-4),
    "subscribers, short": churn_model(150, 2, rate=0.05, decay_steps=150.0),
    "subscribers, cosine": churn_model(1200, 3, rate=0.02, warm_up=50.0, decay_steps=1200.0),
    "subscribers, random start": churn_model(1000, 4, spread=0.3, clip=5.0),
    "subscribers, big batch": churn_model(500, 5, rate=0.02, batch=1024),
    "subscribers, sgd": churn_model(1000, 6, optimizer="sgd", rate=0.03),
    "subscribers, ridge": churn_model(1500, 7, optimizer="sgd", rate=0.02, weight_decay=1e-3),
    "subscribers, stepped down": churn_model(
        900, 8, optimizer="sgd", rate=0.08, clip=2.0, jump_at=600.0, jump=0.1
    ),
    "subscribers, adagrad": churn_model(1500, 9, optimizer="adagrad", rate=0.1),
}

FAULTY = {
    "parcels, high rate": severe("update_too_large dead_units", "parcels", rate=0.5),
    "parcels, negative biases": severe("dead_units", "parcels", bias=-6.0),
    "parcels, tiny weights": severe("vanishing", "parcels, momentum", gain=0.01),
    "parcels, raw pixels": severe(
        "exploding dead_units update_too_large", "parcels, momentum", pixel_scale=255.0
    ),
    "parcels, updates dropped": severe("optimizer", "parcels, cosine", applied=0.0),
    "parcels, constant weights": quiet("symmetry", "parcels", alike=1.0),
    "parcels, detached features": quiet("no_gradient", "parcels, short", detach=1.0),
    "parcels, heavy decay": quiet("weight_decay", "parcels, stepped down", weight_decay=0.05),
    "parcels, mirrored tears": misposed("parcels", mirrored=0.5),
    "parcels, forty photos": misposed("parcels, decayed", photos=40.0),
    "review stars, high rate": severe("update_too_large", "review stars", rate=0.3),
    "review stars, masked embeddings": severe("optimizer", "review stars, long", group_is="masked"),
    "review stars, rate jumps": severe(
        "update_too_large spike regressed", "review stars", jump_at=1000.0, jump=100.0
    ),
    "review stars, ascent": severe("optimizer", "review stars, smoothed", applied=-1.0),
    "review stars, sharp attention": quiet("saturated", "review stars", attention_gain=30.0),
    "review stars, no positions": quiet("no_gradient", "review stars, cosine", positions=0.0),
    "review stars, large epsilon": quiet("epsilon", "review stars", eps=1.0),
    "review stars, lion too fast": quiet("update_too_large", "review stars, lion", rate=0.05),
    "review stars, labels reshuffled": misposed("review stars", shuffled_from=900.0),
    "card fraud, missing values": severe("nonfinite", "card fraud", missing=2.0),
    "card fraud, loss scale collapsed": severe(
        "underflow", "card fraud, mixed precision", loss_scale=1e-6
    ),
    "card fraud, outlier batch": severe("spike", "card fraud, momentum", outlier_at=1700.0),
    "card fraud, tiny rate": severe("update_too_small", "card fraud", rate=1e-6),
    "card fraud, bfloat16 weights": quiet("update_lost", "card fraud, gentle", dtype="bfloat16"),
    "card fraud, backbone barely moves": quiet(
        "imbalance update_too_small", "card fraud, slow backbone", group_rate=1e-4
    ),
    "card fraud, schedule in epochs": quiet(
        "update_too_small stalled", "card fraud, cosine", decay_steps=110.0
    ),
    "card fraud, mostly unreported": misposed("card fraud", unreported=0.8),
    "shoppers, variance overflows": severe("nonfinite exploding", "shoppers", posterior_gain=100.0),
    "shoppers, momentum diverges": severe(
        "update_too_large exploding nonfinite", "shoppers, momentum", rate=0.2
    ),
    "shoppers, sample detached": severe("no_gradient collapse", "shoppers", detach=1.0),
    "shoppers, clipped to nothing": severe("update_too_small", "shoppers, momentum", clip=1e-3),
    "shoppers, heavy decay": quiet("weight_decay", "shoppers, decayed", weight_decay=10.0),
    "shoppers, hasty encoder": quiet("imbalance update_too_large", "shoppers", group_rate=100.0),
    "shoppers, large weights": quiet("saturated", "shoppers, cosine", gain=30.0),
    "shoppers, heavy divergence term": misposed("shoppers", beta=40.0),
    "coupons, high rate": severe("update_too_large collapse saturated", "coupons", rate=1.0),
    "coupons, one arm from the start": severe("collapse saturated", "coupons", favoured=25.0),
    "coupons, ascent": severe("optimizer", "coupons, rmsprop", applied=-1.0),
    "coupons, endless warm-up": severe("update_too_small", "coupons, cosine", warm_up=1e6),
    "coupons, large epsilon": quiet("epsilon", "coupons, clipped", eps=1.0),
    "coupons, stepped up": quiet(
        "update_too_large regressed collapse", "coupons, stepped down", jump=50.0
    ),
    "coupons, rewarded for orders": misposed("coupons", counts_orders=1.0),
    "coupons, heavy entropy bonus": misposed("coupons, exploring", entropy=0.5),
    "subscribers, summed loss": severe(
        "update_too_large exploding nonfinite", "subscribers, sgd", summed=1.0
    ),
    "subscribers, price in cents": severe(
        "exploding nonfinite imbalance", "subscribers, ridge", price_scale=1000.0
    ),
    "subscribers, wild start": severe("exploding nonfinite", "subscribers", spread=5.0),
    "subscribers, bfloat16": quiet("update_lost", "subscribers, long", dtype="bfloat16"),
    "subscribers, adagrad at adam's rate": quiet(
        "update_too_small", "subscribers, adagrad", rate=1e-3
    ),
    "subscribers, heavy ridge": quiet("weight_decay", "subscribers, ridge", weight_decay=1.0),
    "subscribers, censoring ignored": misposed("subscribers", ignores_censoring=1.0),
}
