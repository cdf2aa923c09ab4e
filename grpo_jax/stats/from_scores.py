"""The verdict for scores that a user holds as arrays."""

from collections.abc import Mapping
from numbers import Integral

from numpy.typing import ArrayLike

from grpo_jax.errors import require
from grpo_jax.stats.advice import NextSteps
from grpo_jax.stats.evidence import ArmScores, VerdictEvidence
from grpo_jax.stats.intervals import Scores
from grpo_jax.stats.margin import MarginLimits
from grpo_jax.stats.opg import as_scores
from grpo_jax.stats.plateau import LearningCurve
from grpo_jax.stats.verdict import Verdict, decide

ARMS = {"base": "base model", "standard": "standard arm", "oracle": "oracle"}


def gap_verdict(
    *,
    standard: ArrayLike,
    oracle: ArrayLike,
    base: ArrayLike | None = None,
    oracle_curve: Mapping[int, ArrayLike] | None = None,
    oracle_steps: int | None = None,
    standard_steps: int | None = None,
    lenient: Mapping[str, ArrayLike] | None = None,
    cut_off: Mapping[str, ArrayLike] | None = None,
    margin: float = MarginLimits.accuracy,
    share_margin: float = MarginLimits.share,
) -> Verdict:
    """The verdict that a report would give, from scores between 0 and 1 of shape `[seeds, problems]` or `[problems]`.

    Args:
        standard: The scores of the model that was trained on the train split.
        oracle: The scores of the model that was trained on the test split, after `oracle_steps` steps.
        base: The scores of the untrained model. "No gap" needs them.
        oracle_curve: The oracle's earlier scores, by training step. "No gap" needs them too.
        oracle_steps: How many steps the oracle was trained for.
        standard_steps: How many steps the standard arm was trained for.
        lenient: For "base", "standard" and "oracle", the scores with the answers' format forgiven.
        cut_off: For the same keys, the shares of replies that reached the token limit.
        margin: The largest OPG that counts as none.
        share_margin: Lowers the margin to this share of the oracle's gain, or of the standard arm's errors.

    Returns:
        `label` ("gap", "no gap" or "inconclusive"), `gap`, `share`, `margin`, `reasons`, `caveats` and `next_steps`.
        If it is inconclusive, `bound` is the most accuracy that having seen the test problems is worth.
    """
    require(0 < margin < 1 and 0 < share_margin < 1, "margin and share_margin are fractions between 0 and 1.")
    final = as_scores(oracle, "oracle")

    def checked(values: ArrayLike, name: str) -> Scores:
        scores = as_scores(values, name)
        require(
            scores.shape[1] == final.shape[1],
            f"The {name} scores have {scores.shape[1]} problems and the oracle's {final.shape[1]}. "
            "All must be on the same problems, as [seeds, problems].",
        )
        return scores

    lenient, cut_off, curve = lenient or {}, cut_off or {}, oracle_curve or {}
    require({*lenient, *cut_off} <= set(ARMS), f"The keys of lenient and cut_off are {', '.join(ARMS)}.")
    steps = [*curve, *(count for count in (oracle_steps, standard_steps) if count is not None)]
    require(all(isinstance(step, Integral) and step >= 0 for step in steps), "Steps must be whole numbers, 0 or more.")
    require(not curve or oracle_steps, "oracle_curve needs oracle_steps, the step that the oracle's scores are from.")
    require(all(step <= (oracle_steps or 0) for step in curve), f"oracle_curve goes past oracle_steps={oracle_steps}.")
    earlier = {step: checked(scores, f"step {step}") for step, scores in curve.items() if step != oracle_steps}
    courses = {
        "standard": LearningCurve(steps=standard_steps),
        "oracle": LearningCurve(steps=oracle_steps, curve=earlier),
    }

    def side(arm: str, values: ArrayLike) -> ArmScores:
        return ArmScores(
            name=ARMS[arm],
            correct=checked(values, arm),
            lenient=checked(lenient[arm], f"lenient {arm}") if arm in lenient else None,
            cut_off=float(as_scores(cut_off[arm], f"cut-off {arm}").mean()) if arm in cut_off else None,
            learning_curve=courses.get(arm, LearningCurve()),
        )

    evidence = VerdictEvidence(
        standard=side("standard", standard),
        oracle=side("oracle", final),
        base=None if base is None else side("base", base),
        margins=MarginLimits(accuracy=margin, share=share_margin),
    )
    return decide(evidence, NextSteps())
