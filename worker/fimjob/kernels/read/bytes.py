"""Operations on several bytes of text at once. Only kernels can call them."""

from typing import Any

import numpy as np

from fimjob.kernels.compiler.jit import operation
lazy from fimjob.kernels.compiler.emitter import Emitter


@operation(np.uint64)
def read_word(emitter: Emitter, text: Any, start: Any) -> Any:
    """Read eight bytes as a little-endian word."""
    return emitter.bitcast(emitter.read(text, start, 8), emitter.word)


@operation(np.uint64)
def mask_equal_bytes(emitter: Emitter, text: Any, start: Any, byte: Any) -> Any:
    """Return a bit for each of the 64 bytes from `start` on, set if it equals `byte`."""
    block = emitter.read(text, start, 64)
    return emitter.bitcast(emitter.icmp_unsigned("==", block, emitter.broadcast(byte, block.type)), emitter.word)


@operation(np.uint64)
def mask_lower_bytes(emitter: Emitter, text: Any, start: Any, byte: Any) -> Any:
    """Return a bit for each of the 64 bytes from `start` on, set if it is below `byte`."""
    block = emitter.read(text, start, 64)
    return emitter.bitcast(emitter.icmp_unsigned("<", block, emitter.broadcast(byte, block.type)), emitter.word)
