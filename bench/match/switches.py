"""The environment variables by which MXNet's arithmetic is matched, controlled and recorded."""

from collections.abc import Mapping

from bench.system.cards import Card

# A GPU hands out four copies of each random generator in turn, and each mode asks for them in another order.
ONE_RANDOM_GENERATOR = {
    "MXNET_CPU_PARALLEL_RAND_COPY": "1",
    "MXNET_GPU_PARALLEL_RAND_COPY": "1",
    "MXNET_GPU_CUDNN_DROPOUT_STATE_COPY": "1",
}
# For the audit alone. TF32 keeps 10 bits of a float32, and cuDNN picks its algorithms by timing them.
EXACT_ARITHMETIC = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "MXNET_CUDNN_AUTOTUNE_DEFAULT": "0",
    "MXNET_ENFORCE_DETERMINISM": "1",
}


def needed_by(card: Card | None) -> dict[str, str]:
    return {"MXNET_USE_FUSION": "0"} if card and not card.can_fuse() else {}


def in_force(card: Card | None, env: Mapping[str, str]) -> dict[str, str]:
    """What the timed runs on a GPU train with, unless a variant's `env` says otherwise."""

    def state(name: str, default: str) -> str:
        return "off" if env.get(name, default) == "0" else "on"

    return {
        "TF32": "not on this card"
        if card and card.capability and not card.has_tf32()
        else state("NVIDIA_TF32_OVERRIDE", "1"),
        "cuDNN autotuning": state("MXNET_CUDNN_AUTOTUNE_DEFAULT", "1"),
        "determinism": state("MXNET_ENFORCE_DETERMINISM", "0"),
        "operator fusion": state("MXNET_USE_FUSION", "1"),
    }
