"""Hidden softmaxes that have already made up their minds: attention, and routers to experts."""

from typing import Any

import jax
import numpy as np

from jaxgrad.examine.experiments import Experiments, rms
from jaxgrad.examine.loss import source_of
from jaxgrad.examine.question import Answer, CannotRun, Fault, Question, Remedy, Suspicion
from jaxgrad.tracing.loss.softmaxes import Softmax, hidden_softmaxes

# The spread of a row of logits. From 4, most of the weight goes to one key; it starts near 1.
SHARP, SATURATED = 4.0, 20.0
ONE_EXPERT = 0.9  # of the tokens
IDLE = 0.1  # of an even share
LEAST_TOKENS = 16

ATTENTION = Fault(
    "saturated-attention",
    "saturated",
    "Divide the logits by the square root of the head's width, and normalise what the queries "
    "and keys are made from.",
    may_be_symptom=True,
)
ROUTER = Fault(
    "router-starts-collapsed",
    "collapse",
    "Start the router with small weights and no bias, normalise its input, and add a "
    "load-balancing loss.",
    may_be_symptom=True,
)


def ask(experiments: Experiments) -> Answer:
    values = experiments.survey.values
    softmaxes = [s for s in hidden_softmaxes(experiments.anatomy) if s.logits in values]
    if not softmaxes:
        raise CannotRun("The model has no attention and no router.")
    spreads = {
        s: rms(values[s.logits].squeeze().std(-1)) for s in softmaxes if s.kind == "attention"
    }
    routers = (s for s in softmaxes if s.kind == "router")
    loads = {s: s.loads(x) for s in routers if (x := values[s.logits])[..., 0].size >= LEAST_TOKENS}
    numbers, parts = {}, []
    if spreads:
        numbers["largest_logit"] = max(np.abs(values[s.logits]).max() for s in spreads)
        numbers["logit_spread"] = max(spreads.values())
        parts.append(f"The largest attention logit is {numbers['largest_logit']:.3g}.")
    if loads:
        numbers["busiest_expert"] = max(shares.max() for shares in loads.values())
        parts.append(f"The busiest expert gets {numbers['busiest_expert']:.0%} of the tokens.")
    summary = " ".join(parts) or "The router sees too few tokens to judge."
    return Answer(
        summary,
        numbers,
        [*_sharp(spreads), *filter(None, map(_collapsed, loads, loads.values(), strict=True))],
    )


def _sharp(spreads: dict[Softmax, float]) -> list[Suspicion]:
    sharp = {softmax: spread for softmax, spread in spreads.items() if spread > SHARP}
    if not sharp:
        return []
    worst = max(sharp, key=sharp.__getitem__)
    edits = [(s.logits, lambda x, _, spread=spread: x / spread) for s, spread in sharp.items()]
    found = Suspicion(
        ATTENTION,
        f"Attention logits have a spread of {sharp[worst]:.3g}, so each query attends to one key.",
        {"spread": sharp[worst]},
        "certain" if sharp[worst] > SATURATED else "strong",
        Remedy("the logits scaled to a spread of 1", edits),
        source=source_of(worst.logits.maker),
    )
    return [found]


def _collapsed(router: Softmax, shares: np.ndarray) -> Suspicion | None:
    def centred(x: jax.Array, _: Any) -> jax.Array:
        return jax.nn.standardize(x, tuple(range(x.ndim - 1)))

    load, idle = shares.max(), int(np.sum(shares < IDLE / len(shares)))
    if load <= ONE_EXPERT and 2 * idle < len(shares):
        return None
    return Suspicion(
        ROUTER,
        f"The router sends {load:.0%} of the tokens to one expert, and next to none to {idle}.",
        {"load": load, "idle": idle},
        "strong",
        Remedy("its logits standardised over the tokens", [(router.logits, centred)]),
        source=source_of(router.logits.maker),
    )


QUESTION = Question("attention and routing", ask, (ATTENTION, ROUTER))
