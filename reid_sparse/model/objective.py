"""The training objective: the paper's four terms, and the extra ones of the other recipes."""

from dataclasses import dataclass

from reid_sparse.setting import REID_COMMANDS, Condition, check_settings, setting


@dataclass(frozen=True)
class Objective:
    """The weight of each term beside the fused classifier's cross-entropy. A term of weight 0 is not computed."""

    contrastive: float = setting(
        0.01,
        "The weight of the paper's contrastive loss on the two-part embedding.",
        ge=0,
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    ssl: float = setting(
        0.0,
        "The weight of the paper's penalty on the core's slices. A steered sparsity needs none.",
        ge=0,
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    attributes: float = setting(
        1.0,
        "The weight of the attributes' cross-entropy.",
        ge=0,
        commands=REID_COMMANDS,
        ignored_if=[Condition.NO_ATTRIBUTES],
    )
    identity: float = setting(
        1.0,
        "The weight of a second cross-entropy of the people, on f.",
        ge=0,
        ignored_if=[Condition.NO_IDENTITY_STREAM],
    )
    triplet: float = setting(
        1.0,
        "The weight of the hardest-triplet loss, on f and on both embeddings.",
        ge=0,
        ignored_if=[Condition.NO_IDENTITY_STREAM],
    )
    softmax_pairs: float = setting(
        1.0,
        "The weight of a softmax of each true pair against all false ones, on f and both embeddings.",
        ge=0,
        ignored_if=[Condition.NO_IDENTITY_STREAM],
    )
    temperature: float = setting(
        0.15,
        "Divides the cosines in softmax_pairs.",
        gt=0,
        commands=REID_COMMANDS,
        ignored_if=[Condition.NO_IDENTITY_STREAM, Condition.NO_SOFTMAX_PAIRS],
    )
    agreement: float = setting(
        0.0,
        "The weight of a term that draws the flat embedding's cosines to the two-part one's. Try 100.",
        ge=0,
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    distillation: float = setting(
        30.0,
        "The weight of the terms that draw the embeddings to the teacher's.",
        ge=0,
        ignored_if=[Condition.NO_TEACHER],
    )
    label_smoothing: float = setting(
        0.1, "Of the cross-entropies of the people.", ge=0, lt=1, ignored_if=[Condition.NO_IDENTITY_STREAM]
    )
    rescale_logits: bool = setting(
        True,
        "Makes up for dead slices, which would soften the fused classifier.",
        ignored_if=[Condition.NO_FUSION_LAYER],
    )
    isolate_contrastive: bool = setting(
        False,
        "The contrastive loss trains only the factors that make u and v.",
        ignored_if=[Condition.NO_FUSION_LAYER, Condition.NO_CONTRASTIVE],
    )

    def __post_init__(self) -> None:
        check_settings(self)
