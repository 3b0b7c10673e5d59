"""Texts as rows of word numbers, which an embedding can look up. It is all plain Python."""

import collections
import io
import os
import pathlib
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from minigraph.core.errors import DataLossError
from minigraph.core.spec import Array

Word = str | int

_ACRONYM = "[A-Z][A-Z]+(?![a-z])"  # The HTTP of HTTPServer.
_BEFORE_A_CAPITAL = "[A-Z][a-z]+(?=[A-Z])"  # The Mc of McDonald.
_WORD = re.compile(rf"{_ACRONYM}|{_BEFORE_A_CAPITAL}|[\w'-]+")


def tokenizer(iterator: Iterable[str]) -> Iterator[list[str]]:
    """Yield the words of each text: runs of letters, digits, `_`, `'` and `-`."""
    return (_WORD.findall(text) for text in iterator)


class CategoricalVocabulary:
    """Numbers words from 1, as they come. Once it is frozen, a new word gets 0, for "unknown"."""

    def __init__(self, unknown_token: str = "<UNK>", support_reverse: bool = True) -> None:
        # Programs read these attributes, so they have TensorFlow's names.
        self._unknown_token, self._support_reverse = unknown_token, support_reverse
        self._freq: collections.Counter[Word] = collections.Counter()
        self._freeze = False
        self._renumber([])

    def _renumber(self, words: Iterable[Word]) -> None:
        self._reverse_mapping: list[Word] = [self._unknown_token, *words]
        self._mapping = {word: number for number, word in enumerate(self._reverse_mapping)}

    def __len__(self) -> int:
        return len(self._mapping)

    def freeze(self, freeze: bool = True) -> None:
        self._freeze = freeze

    def get(self, category: Word) -> int:
        """Return a word's number."""
        if category not in self._mapping and not self._freeze:
            self._mapping[category] = len(self._mapping)
            self._reverse_mapping.append(category)
        return self._mapping.get(category, 0)

    def add(self, category: Word, count: int = 1) -> None:
        """Count a word's occurrences, for `trim`."""
        if self.get(category):
            self._freq[category] += count

    def trim(self, min_frequency: int, max_frequency: int = -1) -> None:
        """Keep the words counted strictly between the limits, and renumber, commonest first."""
        limit = max_frequency if max_frequency > 0 else float("inf")
        kept = {word: n for word, n in self._freq.items() if min_frequency < n < limit}
        self._freq = collections.Counter(kept)
        self._renumber(sorted(kept, key=lambda word: (-kept[word], isinstance(word, str), word)))

    def reverse(self, class_id: int) -> Any:
        """Return the word that has this number."""
        if not self._support_reverse:
            raise ValueError("this vocabulary was made with support_reverse=False")
        return self._reverse_mapping[class_id]


class VocabularyProcessor:
    """Turns each text into `max_document_length` word numbers: cut short, or filled with zeros.

    >>> from minigraph.compat.contrib.preprocessing import VocabularyProcessor
    >>> processor = VocabularyProcessor(4)
    >>> [row.tolist() for row in processor.fit_transform(["to be", "or not to be sure"])]
    [[1, 2, 0, 0], [3, 4, 1, 2]]
    """

    def __init__(
        self,
        max_document_length: int,
        min_frequency: int = 0,
        vocabulary: CategoricalVocabulary | None = None,
        tokenizer_fn: Callable[[Iterable[str]], Iterable[Iterable[Word]]] | None = None,
    ) -> None:
        self.max_document_length, self.min_frequency = max_document_length, min_frequency
        self.vocabulary_ = vocabulary or CategoricalVocabulary()
        self._tokenizer = tokenizer_fn or tokenizer

    def fit(self, raw_documents: Iterable[str], unused_y: Any = None) -> "VocabularyProcessor":
        """Learn the words that occur more than `min_frequency` times, and freeze the vocabulary."""
        for words in self._tokenizer(raw_documents):
            for word in words:
                self.vocabulary_.add(word)
        if self.min_frequency > 0:
            self.vocabulary_.trim(self.min_frequency)
        self.vocabulary_.freeze()
        return self

    def transform(self, raw_documents: Iterable[str]) -> Iterator[Array]:
        """Yield an int64 vector for each text."""
        for words in self._tokenizer(raw_documents):
            row = np.zeros(self.max_document_length, np.int64)
            for place, word in zip(range(len(row)), words, strict=False):
                row[place] = self.vocabulary_.get(word)
            yield row

    def fit_transform(self, raw_documents: Iterable[str], unused_y: Any = None) -> Iterator[Array]:
        return self.fit(raw_documents).transform(raw_documents)

    def reverse(self, documents: Iterable[Iterable[int]]) -> Iterator[str]:
        """Yield the words of each row of numbers, with spaces between them."""
        return (" ".join(map(self.vocabulary_.reverse, row)) for row in documents)

    def save(self, filename: str | os.PathLike[str]) -> None:
        """Write a pickle, as TensorFlow does, so that a `tokenizer_fn` is kept too."""
        pathlib.Path(filename).write_bytes(pickle.dumps(self))

    @classmethod
    def restore(cls, filename: str | os.PathLike[str]) -> "VocabularyProcessor":
        """Read what `save` wrote, and run no code that the file names."""
        content = io.BytesIO(pathlib.Path(filename).read_bytes())
        try:
            if not isinstance(processor := _Unpickler(content).load(), VocabularyProcessor):
                raise TypeError("it holds something else")
            if isinstance(processor._tokenizer, _Uncallable):
                processor._tokenizer = processor._tokenizer.function
        except Exception as error:  # Damaged bytes make pickle raise almost anything.
            raise DataLossError(f"{filename} is damaged, or is no vocabulary: {error}") from None
        return processor


class _Uncallable(NamedTuple):
    """The program's own tokenizer, while a file is being read."""

    function: FunctionType


class _Unpickler(pickle.Unpickler):
    """A pickle may call whatever it names, so it gets only what builds plain data."""

    def find_class(self, module: str, name: str) -> object:
        package, ours = module.partition(".")[0], (VocabularyProcessor, CategoricalVocabulary)
        if package in ("minigraph", "tensorflow", "numpy", *sys.stdlib_module_names):
            scalar: Any = np.int64().__reduce__()[0]  # It rebuilds NumPy's numbers and strings.
            plain = *ours, tokenizer, collections.Counter, collections.defaultdict, int, np.dtype
            if found := {x.__name__: x for x in (*plain, scalar)}.get(name):
                return found
        elif module in sys.modules:  # Importing it would run its code.
            own = vars(sys.modules[module]).get(name)
            if isinstance(own, FunctionType) and own.__module__ == module:
                return _Uncallable(own)
            if isinstance(own, type) and issubclass(own, ours):
                return own
        raise TypeError(f"it names {module}.{name}; a tokenizer_fn must be an imported function")
