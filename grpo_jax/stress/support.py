"""Whether arms can support a finding about training. Their figures are reported in any case."""

from grpo_jax.stats.arms import ScoredArm

NO_GRADIENT = "No finding is drawn from a run that training did not change."
ONE_SEED = "A finding takes a second seed."


def why_no_finding(*arms: ScoredArm) -> str | None:
    """For a comparison of trained arms with other models. The report's own caveats name the arms, and say more."""
    if any(arm.idle_seeds for arm in arms):
        return NO_GRADIENT
    return ONE_SEED if any(len(arm.seeds) == 1 and arm.entry.algorithm for arm in arms) else None
