"""CTC beam search, with the interface of torchaudio's CUDA decoder."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kiln.errors import BadArgument, Unsupported
from kiln.torch._arguments import Lengths, as_lengths, check_floats, check_tensors
from kiln.torch._host import fill
from kiln.torch._routing import is_eager

_DEFAULT_BLANK_SKIP = 0.95


class CUCTCHypothesis(NamedTuple):
    tokens: list[int]
    words: list[str]
    score: float


class CUCTCDecoder:
    """`torchaudio.models.decoder.CUCTCDecoder`, which also takes CPU tensors and any blank."""

    def __init__(
        self,
        vocab_list: Sequence[str],
        blank_id: int = 0,
        beam_size: int = 10,
        nbest: int = 1,
        blank_skip_threshold: float = _DEFAULT_BLANK_SKIP,
        cuda_stream: torch.cuda.Stream | None = None,
    ) -> None:
        if not 0 <= blank_skip_threshold <= 1:
            raise BadArgument(
                f"blank_skip_threshold: found {blank_skip_threshold}, expected a probability from 0 to 1"
            )
        self.vocab_list, self.blank_id, self.beam_size, self.nbest = vocab_list, blank_id, beam_size, nbest
        # torchaudio skips only above the threshold, so at 1 it skips nothing.
        self._blank_skip = blank_skip_threshold if blank_skip_threshold < 1 else None
        self._stream = cuda_stream

    def __call__(self, log_prob: Tensor, encoder_out_lens: Lengths) -> list[list[CUCTCHypothesis]]:
        """Gives the `nbest` hypotheses of each item of the log-probabilities [B, T, V], best first."""
        decode = (
            torch.compiler.disable(self._decode) if torch.compiler.is_dynamo_compiling() else self._decode
        )
        hypotheses: list[list[CUCTCHypothesis]] = decode(log_prob, encoder_out_lens)
        return hypotheses

    def _decode(self, log_prob: Tensor, encoder_out_lens: Lengths) -> list[list[CUCTCHypothesis]]:
        check_tensors(log_prob=log_prob)
        check_floats("log_prob", log_prob)
        if not is_eager(log_prob, encoder_out_lens):
            raise Unsupported(
                "the decoder gives lists, which a tracer or a transform cannot follow; call it outside"
            )
        if log_prob.ndim == 3 and log_prob.shape[2] > len(self.vocab_list):
            raise BadArgument(
                f"log_prob: found {log_prob.shape[2]} classes, "
                f"expected at most the {len(self.vocab_list)} tokens"
            )
        parameters = {
            "logits": log_prob.detach(),
            "input_lengths": as_lengths("encoder_out_lens", encoder_out_lens),
            "blank": self.blank_id,
            "normalized": True,
            "beam": self.beam_size,
            "nbest": self.nbest,
            "blank_skip": self._blank_skip,
        }
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            found = fill("ctc_decode", parameters, {})
        items = zip(found["tokens"], found["lengths"].tolist(), found["scores"].tolist(), strict=True)
        return [
            [
                self._hypothesis(tokens[:length].tolist(), score)
                for tokens, length, score in zip(*item, strict=True)
            ]
            for item in items
        ]

    def _hypothesis(self, tokens: list[int], score: float) -> CUCTCHypothesis:
        return CUCTCHypothesis(tokens, [self.vocab_list[token] for token in tokens], score)


def cuda_ctc_decoder(
    tokens: str | os.PathLike[str] | Sequence[str],
    nbest: int = 1,
    beam_size: int = 10,
    blank_skip_threshold: float = _DEFAULT_BLANK_SKIP,
) -> CUCTCDecoder:
    """`torchaudio.models.decoder.cuda_ctc_decoder`. `tokens` is a list, or a file with one on each line."""
    vocabulary = _read_tokens(Path(tokens)) if isinstance(tokens, (str, os.PathLike)) else tokens
    return CUCTCDecoder(vocabulary, 0, beam_size, nbest, blank_skip_threshold)


def _read_tokens(path: Path) -> list[str]:
    """A line's first word is its token, so a list of tokens and their numbers serves too."""
    lines = [line.split() for line in path.read_text("utf-8-sig").rstrip().split("\n")]
    if [] in lines:
        raise BadArgument(f"{path}: found no token on line {lines.index([]) + 1}, expected one on each line")
    return [words[0] for words in lines]
