"""The ways in which MXNet and the libraries beneath it say that memory has run out."""

import re

_SIGNS = re.compile(
    "|".join(
        [
            r"out of memory|OUT_OF_MEMORY|Failed to allocate|bad_alloc|Cannot allocate memory|ALLOC(ATION)?_FAILED",
            # cuDNN's search for an algorithm, which finds none whose workspace fits.
            r"Failed to (find|get) any \S+ (de)?convolution algorithm|with minimum memory requirement \d+ bytes",
            # A library's handle is made in one of MXNet's threads, where a failure aborts the process.
            r"Create (cublas|cusolver) handle failed",
            r"stream_gpu-inl\.h.*CUDNN_STATUS_(INTERNAL_ERROR|NOT_INITIALIZED)",
        ]
    ),
    re.IGNORECASE,
)


def says_out_of_memory(text: str) -> bool:
    return bool(_SIGNS.search(text))
