"""The names that users choose from. Free of heavy imports, so that `--help` is quick."""

RESNET18 = "timm/resnet18.a1_in1k"
RESNET50 = "timm/resnet50.a1_in1k"
VIT = "google/vit-base-patch16-224"
SIGLIP = "google/siglip-base-patch16-224"
DINOV2 = "facebook/dinov2-small"
DEFAULT_MODEL = RESNET50

VOTES = ("hard", "soft", "logit", "nss")
STANDARD_POLICIES = ("flip", "crop", "affine", "erasing", "mixup", "cutmix", "flip+crop", "mixup+cutmix")
POLICIES = ("stable", *STANDARD_POLICIES, "ten-crop")
MIXING_POLICIES = ("stable", "mixup", "cutmix", "mixup+cutmix")
PARTNERS = ("reference", "batch", "neighbour")
MODES = ("joint", "large-anchor", "small-anchor", "indep-large", "indep-small", "indep-duo")
FITS = ("clean", "mixed", "oracle", "network")
GATE = "gate"
OPTIMIZERS = ("adam", "sgd")
RESETS = ("corruption", "continual", "episodic")
PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
BACKENDS = ("auto", "openvino", "torch", "eager")
FRAMINGS = ("crop", "squash", "pad")
MAX_VIEWS = 1024
